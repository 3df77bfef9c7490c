"""Time whole commands, start-up included, on a small input and on one 20 times as large.

python -m benchmarks.commands RUN

RUN is a finished run of model=nano. The judge is a loopback server that takes 0.1 s per request.
"""

import subprocess
import sys
import tempfile
import time

from tests.llm.configs import make_endpoint_overrides
from tests.llm.mock_server import Request, run_mock_server
from tests.llm.test_judge import give_marks

JUDGE_SECONDS = 0.1


def time_command(command: str, *overrides: str) -> str:
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        arguments = [sys.executable, f"scripts/{command}.py", *overrides, f"output_dir={output_directory}"]
        subprocess.run(arguments, check=True, capture_output=True)
        return f"{time.perf_counter() - start:.1f} s"


def respond_slowly(request: Request) -> str:
    time.sleep(JUDGE_SECONDS)
    return give_marks(4)(request)


if __name__ == "__main__":
    run = sys.argv[1]
    warm_start_only = [
        "model=nano",
        f"model.name={run}/base",
        "steps=0",
        "eval.episodes=0",
        "wandb.mode=disabled",
    ]
    with run_mock_server() as judge:
        judge.respond = respond_slowly
        judged = make_endpoint_overrides("judge", "local", judge, "concurrency=32")
        cases = {
            "Evaluate the expert": ("evaluate", [], "eval.episodes", 100),
            "Evaluate the expert under an LLM judge": ("evaluate", judged, "eval.episodes", 100),
            "Evaluate nano": ("evaluate", [f"team={run}"], "eval.episodes", 100),
            "Warm-start nano": ("train", warm_start_only, "warm_start.steps", 5),
        }
        for title, (name, fixed, setting, small) in cases.items():
            times = [time_command(name, *fixed, f"{setting}={size}") for size in (small, 20 * small)]
            print(f"| {title} | `{setting}={small}` | {' | '.join(times)} |", flush=True)
