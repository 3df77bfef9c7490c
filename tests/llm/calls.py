"""Call the mock server through a client."""

import asyncio

from pydantic import BaseModel, Field

from marl_support.errors import CallFailed, UserError
from marl_support.llm import Client, Endpoint

VALID_REPLY = '{"score": 0.5}'


class Score(BaseModel):
    score: float = Field(allow_inf_nan=False)


def make_client(server, **settings):
    return Client(Endpoint.from_settings(server.settings(**settings), "judge"), "judge")


def make_messages(prompt="a"):
    return [{"role": "user", "content": prompt}]


def request_scores(client, *prompts, concurrently=False):
    """Each prompt's score, or the error that it raised."""

    async def request_score(prompt):
        try:
            return (await client.generate_object(make_messages(prompt), Score)).score
        except (CallFailed, UserError) as error:
            return error

    async def request_all():
        if concurrently:
            return await asyncio.gather(*map(request_score, prompts))
        return [await request_score(prompt) for prompt in prompts]

    return run_and_close(client, request_all())


def run_and_close(client, coroutine):
    async def run():
        try:
            return await coroutine
        finally:
            await client.close()

    return asyncio.run(run())
