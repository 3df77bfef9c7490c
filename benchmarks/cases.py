"""The workloads that benchmarks/speed.py times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    algorithm: str = "magrpo"
    peer: str = "comlrl"
    roles: int = 3
    generations: int = 4
    turns: int = 2
    joint_mode: str = "aligned"
    trees: int = 1
    prompt_tokens: int = 300
    new_tokens: int = 32
    rank: int = 16
    lora_layers: int | None = None
    dtype: str = "float32"
    warmup_steps: int = 0
    """Steps that each side runs before the timed ones."""

    def make_rows(self) -> list[dict[str, str | int]]:
        return [{"prompt": str(index), "tokens": self.prompt_tokens} for index in range(self.trees)]


CASES = {
    "w1": Case(),
    "w1_1_turn": Case(turns=1),
    "w1_3_turns": Case(turns=3),
    "w1_cross": Case(joint_mode="cross", generations=2),
    "w1_maac": Case(algorithm="maac", generations=1, trees=8),
    "w1_iac": Case(algorithm="iac", generations=1, trees=8),
    "w1_long_prompt": Case(prompt_tokens=4000, roles=1, turns=1),
    "w2": Case(peer="trl", roles=1, generations=8, turns=1, prompt_tokens=800, new_tokens=64),
}
