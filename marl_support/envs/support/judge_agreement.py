"""How well an LLM judge agrees with ground truth, on scripted episodes both correct and faulty."""

import asyncio
import contextlib
import itertools
from statistics import fmean

from marl_support.envs.audit import iterate_steps
from marl_support.envs.protocol import Environment, JudgeAgreement, RubricAgreement, Split
from marl_support.envs.support import llm_judge
from marl_support.envs.support.reward import compute_rule_rubrics
from marl_support.envs.support.state import State
from marl_support.errors import CallFailed
from marl_support.llm import Client

PASS_THRESHOLD = 0.5


async def measure_agreement(
    env: Environment[State], judge: Client, episodes: int, split: Split
) -> JudgeAgreement:
    """Working teams alternate with cheats. Unlike in training, failed episodes are judged too."""
    working = itertools.cycle([*env.players.values(), *env.ablations.values()])
    teams = itertools.chain.from_iterable(zip(working, itertools.cycle(env.cheats.values())))
    scores: dict[str, list[tuple[float, float]]] = {name: [] for name in llm_judge.RUBRICS}

    async def compare_episode(seed: int) -> bool:
        *_, last = iterate_steps(env, next(teams), env.start(seed, split))
        truth = compute_rule_rubrics(last.state)
        with contextlib.suppress(CallFailed):
            for name, score in (await llm_judge.judge_episode(judge, last.state)).items():
                scores[name].append((getattr(truth, name), score))
            return True
        return False

    judged = await asyncio.gather(*map(compare_episode, range(episodes)))
    rubrics = {name: _count_agreement(pairs) for name, pairs in scores.items() if pairs}
    return JudgeAgreement(rubrics, judged.count(False))


def _count_agreement(pairs: list[tuple[float, float]]) -> RubricAgreement:
    good = [score > PASS_THRESHOLD for truth, score in pairs if truth > PASS_THRESHOLD]
    bad = [score <= PASS_THRESHOLD for truth, score in pairs if truth <= PASS_THRESHOLD]
    return RubricAgreement(len(good), sum(good), len(bad), sum(bad), fmean(abs(a - b) for a, b in pairs))
