"""Every LLM part against a real llama.cpp server with SmolLM2-135M. `make test-slow` installs both."""

import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from marl_support import evaluate_team
from marl_support.errors import CallFailed
from marl_support.llm import Client, Endpoint
from marl_support.records.run import RunFolder
from tests.llm.calls import make_messages, run_and_close

INSTALL_DIRECTORY = Path(__file__).parents[2] / ".llama"
SERVER, MODEL = INSTALL_DIRECTORY / "bin" / "llama-server", INSTALL_DIRECTORY / "smollm2.gguf"
STARTUP_TIMEOUT_SECONDS = 120

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not MODEL.exists(), reason="llama.cpp is not installed; run make test-slow"),
]


def wait_until_healthy(process, url):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail(f"llama-server did not start (exit status {process.returncode}).")


@pytest.fixture(scope="module")
def endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--threads",
        "1",
        "--ctx-size",
        "4096",
        "--parallel",
        "1",
    ]
    with subprocess.Popen([SERVER, "--model", MODEL, "--log-disable", *options]) as process:
        try:
            wait_until_healthy(process, f"http://127.0.0.1:{port}")
            yield {
                "base_url": f"http://127.0.0.1:{port}/v1",
                "model": "local",
                "concurrency": 1,
                "timeout": 600,
            }
        finally:
            process.kill()


def evaluate(output_directory, team="expert", episodes=1, **settings):
    result = evaluate_team(team, eval={"episodes": episodes}, output_dir=output_directory, **settings)
    return result.evaluation.team


def test_converted_model_answers_and_obeys_limit_and_stop_string(endpoint):
    client, messages = Client(Endpoint(**endpoint), "api"), make_messages("What is the capital of France?")
    assert run_and_close(client, client.generate_text(messages, stop=["."])).endswith("Paris")
    with pytest.raises(CallFailed, match="cut off"):
        run_and_close(client, client.generate_text(messages, max_completion_tokens=2))


def test_api_team_writes_well_formed_actions(endpoint, tmp_path):
    env = {"tasks": ["easy"]}
    report = evaluate(tmp_path, "api", env=env, num_turns=1, api=endpoint)
    assert (report.usage["api/calls"], report.usage["api/failures"]) == (1, 0)
    (tree,) = RunFolder(tmp_path).trees()
    assert tree.nodes[0].samples["support"][0].text.startswith("{")
    assert "penalty/malformed" not in tree.nodes[0].branches[0].parts


def test_judge_scores_episode(endpoint, tmp_path):
    report = evaluate(tmp_path, env={"tasks": ["easy"]}, judge={"name": "local", **endpoint})
    assert (report.overall.result.success, report.overall.result.unjudged) == (1.0, 0)
    assert report.usage["judge/calls"] == 1 and report.usage["judge/completion_tokens"] > 0


def test_customer_rewords_replies(endpoint, tmp_path):
    report = evaluate(tmp_path, episodes=2, env={"tasks": ["medium"]}, customer={"name": "llm", **endpoint})
    assert report.overall.result.success == 1.0
    assert report.usage["customer/calls"] > report.usage["customer/fallbacks"]


def test_expert_edits_reach_next_prompt(endpoint, tmp_path):
    expert = {name: value for name, value in endpoint.items() if name != "model"}
    external = {"mode": "expert_edits", "expert_model": "local", "expert": expert}
    report = evaluate(tmp_path, env={"tasks": ["easy"]}, num_turns=2, external=external)
    assert report.usage["external.expert/failures"] == 0
    (tree,) = RunFolder(tmp_path).trees()
    assert "Expert edit: " in tree.nodes[-1].prompts["support"]
