"""Load the real server over loopback HTTP, and check every episode against the same one run in process.

python benchmarks/server_load.py [--sessions 20000] [--concurrent 200]
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import quantiles
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
import psutil

from marl_support.envs.support import SupportEnv, parse
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from marl_support.server.process import start_server_process

Turn = tuple[str, bytes, float]
"""The prompt that the server must show, the action to send, and the reward that it must give."""
MEMORY_SAMPLES = 10


@dataclass
class LoadResult:
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    unequal: int = 0
    finished: int = 0
    memory: dict[int, float] = field(default_factory=dict)


class Connection:
    """A bare keep-alive client. httpx takes several times the server's CPU, and would be what is measured."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def open(cls, url: str) -> Self:
        address = urlsplit(url)
        return cls(*await asyncio.open_connection(address.hostname, address.port))

    async def post(self, path: str, body: bytes = b"") -> dict[str, Any]:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body)
        headers = await self.reader.readuntil(b"\r\n\r\n")
        length = int(headers.lower().partition(b"content-length:")[2].split()[0])
        content = await self.reader.readexactly(length)
        if headers.split()[1] != b"200":
            raise ValueError(content)
        return msgspec.json.decode(content)


def run_reference_episodes(count: int) -> Iterator[tuple[int, list[Turn]]]:
    """The novice, so that episodes include feedback, violations and failures."""
    runner = EnvRunner(SupportEnv())
    for tree in run_episodes(runner, make_scripted_team(runner.env, "novice"), range(count), "train"):
        turns = []
        for node in tree.nodes:
            ((role, prompt),) = node.prompts.items()
            action = parse(node.samples[role][0].text, role)
            assert action
            turns.append(
                (prompt, action.model_dump_json(exclude_none=True).encode(), node.branches[0].reward)
            )
        yield tree.seed, turns


async def run_episode(connection: Connection, seed: int, turns: list[Turn], result: LoadResult) -> bool:
    reply = await connection.post(f"/reset?seed={seed}")
    path = f"/step?session_id={reply['session_id']}"
    for prompt, action, reward in turns:
        if reply["observation"]["prompt"] != prompt:
            return False
        start_time = time.perf_counter()
        reply = await connection.post(path, action)
        result.latencies.append(time.perf_counter() - start_time)
        if reply["reward"]["value"] != reward:
            return False
    return reply["done"]


async def run_load(
    url: str, pid: int, episodes: list[tuple[int, list[Turn]]], concurrent: int
) -> dict[str, Any]:
    server, result, remaining = psutil.Process(pid), LoadResult(), iter(episodes)

    async def run_client() -> None:
        connection = await Connection.open(url)
        for seed, turns in remaining:
            try:
                equal = await run_episode(connection, seed, turns, result)
                result.unequal += not equal
            except ValueError, OSError, EOFError:
                result.errors += 1
                connection = await Connection.open(url)
            result.finished += 1
            if result.finished % max(1, len(episodes) // MEMORY_SAMPLES) == 0:
                result.memory[result.finished] = round(server.memory_info().rss / 2**20, 1)
        connection.writer.close()

    await (await Connection.open(url)).post("/mcp", b"{}")  # The response comes once OpenEnv has loaded.
    start_time, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    await asyncio.gather(*(run_client() for _ in range(concurrent)))
    seconds, steps = time.perf_counter() - start_time, len(result.latencies)
    percentiles = quantiles(result.latencies, n=100)
    return {
        "sessions": result.finished,
        "concurrent": concurrent,
        "steps": steps,
        "steps_per_second": round(steps / seconds),
        "steps_per_server_cpu_second": round(steps / (sum(server.cpu_times()[:2]) - cpu)),
        "step_ms_median": round(1000 * percentiles[49], 1),
        "step_ms_p99": round(1000 * percentiles[98], 1),
        "errors": result.errors,
        "unequal_episodes": result.unequal,
        "server_mib_after_sessions": result.memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=20_000)
    parser.add_argument("--concurrent", type=int, default=200)
    options = parser.parse_args()
    episodes = list(run_reference_episodes(options.sessions))
    with start_server_process() as server:
        result = asyncio.run(run_load(server.url, server.pid, episodes, options.concurrent))
    print(msgspec.json.format(msgspec.json.encode(result)).decode())
    sys.exit(bool(result["errors"] or result["unequal_episodes"]))


if __name__ == "__main__":
    main()
