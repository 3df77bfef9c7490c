"""Measure the throughput of `marl-support serve team=RUN` with 1 and with 32 concurrent clients.

python benchmarks/team_server.py RUN [--requests 256] [--clients 1 32]

Each client count gets a new server and the same prompts, from the default environment.
"""

import argparse
import asyncio
import time
from statistics import median
from typing import Any

import msgspec
import psutil
from server_load import Connection

from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from marl_support.server.process import ServerProcess, start_server_process

PATH = "/v1/chat/completions"


def build_request_bodies(count: int) -> list[bytes]:
    """One step of each episode, so that no request continues another's cached prompt."""
    runner, bodies = EnvRunner(SupportEnv()), []
    for tree in run_episodes(runner, make_scripted_team(runner.env, "expert"), range(count), "validation"):
        ((role, prompt),) = tree.nodes[tree.seed % len(tree.nodes)].prompts.items()
        messages = [{"role": "user", "content": prompt}]
        bodies.append(msgspec.json.encode({"model": role, "messages": messages, "seed": tree.seed}))
    return bodies


async def measure_throughput(server: ServerProcess, bodies: list[bytes], client_count: int) -> dict[str, Any]:
    remaining, latencies, token_counts = iter(bodies[1:]), list[float](), list[int]()

    async def run_client(connection: Connection) -> None:
        for body in remaining:
            request_time = time.perf_counter()
            token_counts.append((await connection.post(PATH, body))["usage"]["completion_tokens"])
            latencies.append(time.perf_counter() - request_time)
        connection.writer.close()

    connections = [await Connection.open(server.url)]
    await connections[0].post(PATH, bodies[0])  # Warm-up.
    connections += [await Connection.open(server.url) for _ in range(client_count - 1)]
    process = psutil.Process(server.pid)
    start_time, start_cpu_seconds = time.perf_counter(), sum(process.cpu_times()[:2])
    await asyncio.gather(*map(run_client, connections))
    seconds, cpu_seconds = time.perf_counter() - start_time, sum(process.cpu_times()[:2]) - start_cpu_seconds
    return {
        "clients": client_count,
        "requests_per_second": round(len(latencies) / seconds, 2),
        "requests_per_server_cpu_second": round(len(latencies) / cpu_seconds, 2),
        "completion_tokens_per_second": round(sum(token_counts) / seconds, 1),
        "latency_ms_median": round(1000 * median(latencies), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--requests", type=int, default=256)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32])
    options = parser.parse_args()
    bodies, rates = build_request_bodies(options.requests + 1), []
    for client_count in options.clients:
        with start_server_process(f"team={options.run}") as server:
            result = asyncio.run(measure_throughput(server, bodies, client_count))
        rates.append(result["requests_per_second"])
        print(msgspec.json.encode(result | {"speedup": round(rates[-1] / rates[0], 2)}).decode(), flush=True)


if __name__ == "__main__":
    main()
