"""`hierarchy`, with the results of the environment's automatic checks."""

from marl_support.envs.protocol import Environment, render
from marl_support.errors import UserError


def _parse_slice(sandbox_slice: int | str | None) -> slice:
    if sandbox_slice in (0, None, "all"):
        return slice(None)
    if not isinstance(sandbox_slice, int):
        raise UserError(f"external.sandbox_slice cannot be {sandbox_slice!r}. Give a whole number or all.")
    return slice(sandbox_slice) if sandbox_slice > 0 else slice(sandbox_slice, None)


def transition(env: Environment, state: object, sandbox_slice: int | str | None = 1) -> list[str]:
    """A positive `sandbox_slice` shows the first checks, a negative one the last, and 0 or None all."""
    shown, prompts = _parse_slice(sandbox_slice), []
    for role in env.roles:
        if (lines := env.get_checked_lines(state, role, shown)) is None:
            raise UserError(
                f"external.mode=level_feedback needs automatic checks, and {type(env).__name__} has none. "
                "Use hierarchy or plain."
            )
        prompts.append(render(lines))
    return prompts
