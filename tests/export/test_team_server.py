"""`marl-support serve team=RUN`, through the stock OpenAI client."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from marl_support import evaluate_team
from marl_support.engine.sampler import TrieSampler
from marl_support.envs.remote.http_client import KEY_VARIABLE
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from marl_support.server.batcher import Batcher
from tests.server.harness import start_server

KEY = "open-sesame"
GREETING = {"model": "support", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def client(export_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, KEY)
        with start_server(f"team={export_directory}", "max_sessions=8") as client:
            client.headers["X-API-Key"] = KEY
            yield client


@pytest.fixture(scope="module")
def sdk(client):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(
        base_url=f"{client.base_url}/v1", api_key=KEY, max_retries=0, http_client=http_client
    ) as sdk:
        yield sdk


def complete(sdk, **options):
    return sdk.chat.completions.create(**GREETING | options).choices[0].message.content


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_models_are_roles(sdk, team):
    assert tuple(model.id for model in sdk.models.list()) == team.roles
    assert sdk.models.retrieve("manager").owned_by == "marl-support"
    with pytest.raises(openai.NotFoundError, match="support, supervisor, manager"):
        complete(sdk, model="gpt-4o")


def test_completion_equals_recorded_action(sdk, recorded_actions):
    role, prompt, action = recorded_actions[0]
    messages = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
    completion = sdk.chat.completions.create(model=role, messages=messages, temperature=0, presence_penalty=0)
    assert completion.choices[0].message.content == action
    assert completion.usage.total_tokens > completion.usage.prompt_tokens > 0


def test_stream_equals_whole_response(sdk):
    options = GREETING | {"n": 2, "seed": 3, "temperature": 2, "max_tokens": 8, "extra_body": {"grammar": ""}}
    expected = sdk.chat.completions.create(**options)
    with sdk.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
        delta_count = sum(event.type == "content.delta" for event in stream)
        actual = stream.current_completion_snapshot
    assert delta_count > 2 and actual.usage == expected.usage
    assert [(choice.message.content, choice.finish_reason) for choice in actual.choices] == [
        (choice.message.content, choice.finish_reason) for choice in expected.choices
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"structured_outputs": {"grammar": 'start: "42"'}},
        {"structured_outputs": {"choice": ["42"]}},
        {"structured_outputs": {"json": {"const": 42}}},
        {"guided_grammar": 'start: "42"'},
        {"grammar": 'root ::= "4" [2]'},
        {"grammar": '%llguidance {}\nstart: "42"'},
        {"grammar": 'start: "42;43"', "stop": ";"},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": 42}}}},
    ],
)
def test_request_can_carry_grammar(sdk, fields):
    assert complete(sdk, extra_body=fields) == "42"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": [{"role": "tool", "content": "x"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"messages": [{"role": "user", "content": "\ud800"}]},
        {"max_tokens": 10**9},
        {"n": 1000},
        {"stop": [""]},
        {"temperature": -1},
        {"tools": [{"type": "function"}]},
        {"logprobs": True},
        {"unknown": 1},
        {"grammar": "start: missing"},
        {"grammar": "not a grammar"},
        {"grammar": 'start: "a"', "guided_grammar": 'start: "b"'},
        {"response_format": {"type": "json_schema"}},
    ],
)
def test_invalid_request_is_400_in_openai_form(client, fields, stream):
    response = client.post("/v1/chat/completions", content=json.dumps(GREETING | fields | {"stream": stream}))
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


@pytest.mark.parametrize(
    "fields", [{"seed": -(10**30)}, {"temperature": 1e-300}, {"top_k": 10**12}, {"top_p": 1e-9}]
)
def test_extreme_sampling_values_are_served(sdk, fields):
    assert complete(sdk, extra_body=fields)


def test_key_size_and_queue_limits(client, sdk):
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").models.list()
    assert httpx.get(f"{client.base_url}/health", trust_env=False).is_success
    assert client.post("/v1/chat/completions", content=b" " * 70_000).status_code == 413
    with pytest.raises(openai.RateLimitError):
        complete(sdk, n=9)


def test_concurrent_requests_share_batch_and_failure_affects_only_its_request(sdk, monkeypatch):
    generate, submit = TrieSampler.generate, Batcher.submit
    jobs, batch_sizes, is_first_running = [], [], threading.Event()

    def generate_once_all_wait(sampler, requests):
        is_first_running.set()
        wait_until(lambda: len(jobs) == 6)
        batch_sizes.append(len(requests))
        if any(request.seed == 5 for request in requests):
            raise UserError("This request cannot be sampled.")
        return generate(sampler, requests)

    expected = [complete(sdk, seed=seed) for seed in range(5)]
    monkeypatch.setattr(TrieSampler, "generate", generate_once_all_wait)
    monkeypatch.setattr(Batcher, "submit", lambda *arguments: jobs.append(submit(*arguments)) or jobs[-1])
    with ThreadPoolExecutor(6) as executor:
        futures = [executor.submit(complete, sdk, seed=0)]
        assert is_first_running.wait(60)
        futures += [executor.submit(complete, sdk, seed=seed) for seed in range(1, 6)]
    assert batch_sizes[:2] == [1, 5]
    assert [future.result() for future in futures[:5]] == expected
    assert isinstance(futures[5].exception(), openai.BadRequestError)


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_cancels_generation(client, monkeypatch, stream):
    generate, was_cancelled = TrieSampler.generate, threading.Event()

    def wait_for_cancellation(sampler, requests):
        wait_until(requests[0].is_cancelled)
        was_cancelled.set()
        return generate(sampler, requests)

    monkeypatch.setattr(TrieSampler, "generate", wait_for_cancellation)
    with pytest.raises(httpx.ReadTimeout):
        client.post("/v1/chat/completions", json=GREETING | {"stream": stream}, timeout=1)
    assert was_cancelled.wait(60)


@pytest.mark.parametrize("trials", [1, 2])
def test_api_evaluation_equals_in_process_evaluation(client, export_directory, tmp_path, trials):
    def list_episodes(name, team, **settings):
        evaluate_team(team, eval={"episodes": 4, "trials": trials}, output_dir=tmp_path / name, **settings)
        return [
            (node.prompts, [(s.text, s.truncated) for (s,) in node.samples.values()], node.branches)
            for tree in RunFolder(tmp_path / name).trees()
            for node in tree.nodes
        ]

    api = {"base_url": f"{client.base_url}/v1", "model": "team", "api_key_env": [KEY_VARIABLE]}
    assert list_episodes("api", "api", api=api) == list_episodes("local", export_directory)
