"""Self-improvement alone: a role sees everything but feedback and directives."""

from collections.abc import Sequence

from marl_support.envs.protocol import Line, Observation, render

REVISE = Line("revise", "Revise your answer if needed.")
DROPPED_KINDS = ("feedback", "directive")


def _build_prompt(observation: Observation, completions: Sequence[str]) -> str:
    lines = [line for line in observation.lines if line.kind not in DROPPED_KINDS]
    if not any(line.kind == "answer" for line in lines):  # this environment does not echo answers
        lines += [Line("answer", f"You: {text}") for text in completions if text]
    # The request follows every answer, not only the last, so that the prompt only grows at its end.
    return render(part for line in lines for part in ((line, REVISE) if line.kind == "answer" else (line,)))


def transition(
    observations: Sequence[Observation], response_history_per_agent: Sequence[Sequence[str]]
) -> list[str]:
    return list(map(_build_prompt, observations, response_history_per_agent, strict=False))
