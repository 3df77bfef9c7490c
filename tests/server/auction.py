"""A stateful environment that the package does not know, with every HTTP hook."""

import threading

import numpy as np
from pydantic import BaseModel

from marl_support.envs.http_schema import HttpSchema
from marl_support.envs.protocol import Environment, Line, Observation, Step
from marl_support.errors import CallFailed, UserError
from marl_support.records.prompt import ChatPrompt


class Bid(BaseModel):
    action: str
    amount: int | None = None


class AuctionSchema(HttpSchema):
    action = Bid

    def complete_action(self, observation, text):
        bid = Bid.model_validate_json(text)
        if bid.amount is None and bid.action != "minimum":
            raise UserError("The bid has no amount.")
        return str(bid.amount or 1)

    def get_reward_fields(self, steps):
        return {"step_total": len(steps)}

    def get_task_env(self, task):
        if task != "short":
            raise UserError("task must be short.")
        return Auction(rounds=1)


class Auction(Environment):
    """Two bidders act at once. The state is the seed and the bids so far."""

    roles = ("first", "second")
    channels = ("bids",)
    stop_strings = ("\n",)
    defines_success = True
    players = frozendict(
        expert=lambda observation: str(len(observation.lines) + int(observation.luck) % 2),
        insider=lambda observation: observation.data["reserve"],
    )
    prepare_count = 0
    step_barrier: threading.Barrier | None = None

    def __init__(self, rounds=2, judge_fails_on=None, **_):
        self.max_turns, self.judge_fails_on = rounds, judge_fails_on
        self.uses_llm = judge_fails_on is not None

    def prepare(self):
        Auction.prepare_count += 1

    def start(self, seed, split, progress=1.0):
        return seed, ()

    def movers(self, state):
        return self.roles if len(state[1]) < self.max_turns else ()

    def observe(self, state, role):
        lines = (Line("task", f"Lot {state[0]}."), *(Line("bids", f"Bids: {bids}") for bids in state[1]))
        return Observation(role, lines, data={"reserve": "9"}, luck=str(state[0]))

    def format_prompt(self, state, role, prompt):
        text = super().format_prompt(state, role, prompt)
        return ChatPrompt([{"role": "system", "content": role}, {"role": "user", "content": text}])

    def labels(self, state):
        return {"parity": state[0] % 2}

    def step(self, state, answers):
        if Auction.step_barrier:
            Auction.step_barrier.wait()
            Auction.step_barrier.wait()
        if "exit" in answers.values():
            raise SystemExit
        total = sum(map(int, answers.values()))
        state = (state[0], (*state[1], total))
        success = None if self.movers(state) else total > 4
        cause = "The bids were too low." if success is False else None
        return Step(state, total / 8, success=success, cause=cause)

    async def postprocess_step(self, step):
        if step.success and step.state[0] == self.judge_fails_on:
            raise CallFailed("The judge is down.")
        return step

    def get_http_schema(self):
        return AuctionSchema()


class NumpyAuction(Auction):
    def step(self, state, answers):
        return Step(
            (0, (0, 0)), np.float32(0.5), {"a": np.float32(0.5)}, success=np.True_, facts={"n": np.int64(2)}
        )


def format_row(row):
    return row["prompt"]


def count_characters(completions):
    return [float(len(completions[0]))]
