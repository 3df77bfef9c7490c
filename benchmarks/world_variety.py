"""How varied the support environment is, and how much each channel matters, on test scenarios."""

import argparse
from statistics import fmean

from marl_support.envs.audit import iterate_steps
from marl_support.envs.protocol import Player
from marl_support.envs.support import SupportEnv
from marl_support.envs.support.actions import SUPPORT
from marl_support.envs.support.state import State

TRAINING_SCENARIOS_PER_EPISODE = 10


def play_episodes(env: SupportEnv, player: Player, initial_states: list[State]) -> list[State]:
    return [list(iterate_steps(env, player, state))[-1].state for state in initial_states]


def measure_variety(env: SupportEnv, episodes: int) -> dict[str, float]:
    """Return counts, and percentages of `episodes`."""
    initial_states = [env.start(seed, "test") for seed in range(episodes)]
    final_states = play_episodes(env, env.players["expert"], initial_states)
    training_drift = (
        env.start(seed, "train").scenario.drift for seed in range(TRAINING_SCENARIOS_PER_EPISODE * episodes)
    )
    training_alerts = {drift.alert for drift in training_drift if drift}
    expert_success = 100 * fmean(state.success for state in final_states)

    def measure_success(player: Player) -> float:
        return 100 * fmean(state.success for state in play_episodes(env, player, initial_states))

    return {
        "distinct sums": len(
            {issue.record.amount for state in final_states for issue in state.scenario.issues}
        ),
        "alert texts that training never shows": len(
            {s.drift.alert for s in final_states if s.drift} - training_alerts
        ),
        "drift changes the right remedy, %": 100
        * fmean(
            s.settlements[0].remedy != s.scenario.get_final_remedy(with_drift=False) for s in final_states
        ),
        "a directive reaches support, %": 100
        * fmean(
            any(line.kind == "directive" for line in env.observe(s, SUPPORT).lines) for s in final_states
        ),
        "the customer replies, %": 100
        * fmean(any(message.role == "customer" for message in s.conversation[1:]) for s in final_states),
        **{
            f"success lost without {channel}, points": expert_success
            - measure_success(env.ablations[f"team ignores {channel}"])
            for channel in env.channels
        },
        "expert success, %": expert_success,
        "novice success, %": measure_success(env.players["novice"]),
        "expert steps per episode": fmean(state.steps for state in final_states),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=3000)
    parser.add_argument("--domains", nargs="+", default=["shop", "airline"])
    parser.add_argument("--turn-order", default="sequential")
    arguments = parser.parse_args()
    columns = {
        f"{domain}{', randomized' * randomize_rules}": measure_variety(
            SupportEnv(domain=domain, randomize_rules=randomize_rules, turn_order=arguments.turn_order),
            arguments.episodes,
        )
        for domain in arguments.domains
        for randomize_rules in (False, True)
    }
    print(f"| Measure | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for measure in next(iter(columns.values())):
        values = (column[measure] for column in columns.values())
        print(f"| {measure} | {' | '.join(f'{v:.1f}' if isinstance(v, float) else str(v) for v in values)} |")


if __name__ == "__main__":
    main()
