"""Steps per CPU second of the support environment on one core, with the rule judge and the scripted customer.

The time includes generating each scenario, building each observation and the scripted player's answer.
"""

import argparse
import time

from marl_support.envs.audit import iterate_steps
from marl_support.envs.support import TASKS, SupportEnv


def measure_steps_per_second(env: SupportEnv, team: str, seeds: range) -> float:
    player = env.players[team]
    started = time.process_time()
    steps = sum(1 for seed in seeds for _ in iterate_steps(env, player, env.start(seed, "train")))
    return steps / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=3000)
    episodes = parser.parse_args().episodes
    for turn_order in ("sequential", "simultaneous"):
        env = SupportEnv(tasks=list(TASKS), turn_order=turn_order)
        for team in env.players:
            measure_steps_per_second(env, team, range(-200, 0))  # fills the caches
            rate = measure_steps_per_second(env, team, range(episodes))
            print(f"{turn_order:<13}{team:<7}{rate:>8,.0f} steps/s")


if __name__ == "__main__":
    main()
