"""Run evaluation episodes on a server, with the collector that runs them in process."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import msgspec

from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Split, Step
from marl_support.envs.remote import RemoteEnv, RemoteState
from marl_support.errors import UserError
from marl_support.evaluation.episodes import BATCH_SIZE, run_episodes
from marl_support.policies.base import Policy, Request, ScriptedPolicy, Team
from marl_support.records.tree import Tree
from marl_support.rollout.env_runner import EnvRunner, EpisodeState, JointAction


class RemoteEnvRunner(EnvRunner):
    """The server runs the transition, the judge and the turn limit. No connection outlives a batch."""

    env: RemoteEnv

    def __init__(self, url: str, local: EnvRunner) -> None:
        super().__init__(RemoteEnv(url, local.env))
        with closing(self.env):
            self.server_settings = self.env.client.send("GET", "/settings")
        if "env_fingerprint" not in self.server_settings:
            raise UserError(
                f"url={self.env.client.redacted_url} is not a marl-support server of this release."
            )
        self.env_fingerprint = self.server_settings["env_fingerprint"]
        self._batch_size = min(BATCH_SIZE, self.server_settings.pop("max_sessions", BATCH_SIZE))

    def run_episodes(
        self, team: Team, seeds: Sequence[int], split: Split, trial: int | None
    ) -> Iterator[Tree]:
        """The trees that `evaluation.episodes.run_episodes` gives in process."""
        if self.env.http_schema.view is None:
            team = {role: _wrap_scripted_policy(policy) for role, policy in team.items()}
        for batch in itertools.batched(seeds, self._batch_size, strict=False):
            with closing(self.env):
                trees = list(map(self._merge_server_tree, run_episodes(self, team, batch, split, trial)))
            yield from trees

    def reset(self, seed: int, split: Split, progress: float = 1.0) -> EpisodeState:
        return EpisodeState(self.env.start(seed, split), seed, "", (), (), (), split=split)

    def make_request(
        self, episode: EpisodeState, role: str, count: int = 1, seed: int | None = None
    ) -> Request:
        state: RemoteState = episode.state
        return Request(role, state.prompt, self.env.observe(state, role), count, seed, self.env.stop_strings)

    def step_without_llm(self, actions: Sequence[JointAction]) -> list[Step]:
        return self.env.step_batch([a.episode.state for a in actions], [a.texts for a in actions])

    def should_continue(self, episode: EpisodeState, step: Step) -> bool:
        return not step.state.reply["done"]

    def apply_transitions(self, results: Sequence[tuple[JointAction, Step]]) -> list[EpisodeState | None]:
        return [
            None if step.state.call_failed else replace(action.episode, state=step.state)
            for action, step in results
        ]

    def _merge_server_tree(self, local_tree: Tree) -> Tree:
        """Only the server knows the turns and labels, and only the client knows the token counts."""
        reply = self.env.latest_states[local_tree.seed].reply
        if not reply["done"]:
            return local_tree
        tree = msgspec.convert(reply["info"]["tree"], Tree)
        local_samples, samples = (
            [sample for node in each.nodes for (sample,) in node.samples.values()]
            for each in (local_tree, tree)
        )
        for local_sample, sample in zip(local_samples, samples, strict=True):
            sample.tokens, sample.truncated = local_sample.tokens, local_sample.truncated
        return tree


class _ViewlessPolicy(ScriptedPolicy):
    """A scripted player whose environment does not send `Observation.data` over HTTP."""

    def generate(self, requests: Sequence[Request]) -> list[list[Generation]]:
        try:
            return super().generate(requests)
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"A scripted player failed with url= ({error}). If it reads Observation.data, "
                "set `view` in the environment's HttpSchema so that the server sends it."
            ) from error


def _wrap_scripted_policy(policy: Policy) -> Policy:
    return _ViewlessPolicy(policy.player) if isinstance(policy, ScriptedPolicy) else policy
