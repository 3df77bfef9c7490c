"""Real servers on loopback, and the in-process episodes that they must equal."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from marl_support.cli.serve import build_server
from marl_support.config.composition import compose
from marl_support.config.env_factory import build_runner, normalize_invocation
from marl_support.config.invocation import Invocation
from marl_support.envs.support import parse
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.records.tree import Tree
from marl_support.server.listener import open_listener
from tests.conftest import to_keywords

AUCTION = ("env._target_=tests.server.auction.Auction",)


def compose_invocation(*overrides: str) -> Invocation:
    return normalize_invocation(compose("serve", to_keywords(*overrides)))


@contextmanager
def start_server(*overrides: str) -> Iterator[httpx.Client]:
    """A client of the command's own server, run in a thread so that OpenEnv is imported once."""
    server = build_server(compose_invocation(*overrides))
    with open_listener("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def build_local_runner(*overrides):
    return build_runner(compose_invocation(*overrides).values)


def run_in_process(seed: int, *overrides: str, player: str = "novice") -> Tree:
    runner = build_local_runner(*overrides)
    return next(run_episodes(runner, make_scripted_team(runner.env, player), [seed], "train"))


def list_actions(tree: Tree) -> list[tuple[str, dict]]:
    """Each prompt of a support episode, and the JSON action that answered it."""
    return [
        (prompt, parse(node.samples[role][0].text, role).model_dump(mode="json", exclude_none=True))
        for node in tree.nodes
        for role, prompt in node.prompts.items()
    ]


def reset_session(client: httpx.Client, **query) -> str:
    return client.post("/reset", params=query).raise_for_status().json()["session_id"]


def send_action(client: httpx.Client, session: str, action: dict) -> httpx.Response:
    return client.post("/step", params={"session_id": session}, json=action)


def finish_episode(client: httpx.Client, session: str, tree: Tree) -> dict:
    return [
        send_action(client, session, action).raise_for_status().json() for _, action in list_actions(tree)
    ][-1]
