"""ConflictBench's representation over HTTP."""

from pydantic import BaseModel

from marl_support.envs.http_schema import HttpSchema


class Conflict(BaseModel):
    instruction_a: str
    instruction_b: str
    resolution: str
    reasoning: str | None = None


class Resolution(BaseModel):
    """A ConflictBench answer. Every string but `reasoning` is an instruction's id."""

    identified_conflicts: list[Conflict]
    execution_plan: list[str]
    overridden_instructions: list[str]


class ConflictBenchHttpSchema(HttpSchema):
    action = Resolution
