"""What an API role sends, and what it makes of the reply."""

import pytest

from marl_support.envs.http_schema import HttpSchema
from marl_support.envs.protocol import Observation, SystemPrompt
from marl_support.envs.support import SupportEnv
from marl_support.errors import UserError
from marl_support.policies.api import ApiPolicy
from marl_support.policies.base import Request
from marl_support.records.prompt import ChatPrompt
from tests.llm.mock_server import Reply


class CompletingSchema(HttpSchema):
    def complete_action(self, observation, text):
        if text == "ambiguous":
            raise UserError("The action is ambiguous.")
        return text.replace("implied", f"explicit {observation.role}")


class StubEnv:
    roles = ("writer", "editor")

    def get_system_prompt(self, role):
        return SystemPrompt(f"You are the {role}.")

    def get_http_schema(self):
        return CompletingSchema()


def make_request(prompt="Write.", role="writer", **options):
    return Request(role, prompt, Observation(role, (), grammar='start: "ok"'), **options)


def generate_texts(server, request, **settings):
    (generations,) = ApiPolicy(StubEnv(), server.settings(**settings)).generate([request])
    return generations and [generation.text for generation in generations]


def test_chat_prompt_is_sent_as_messages_with_one_system_message(llm_server):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    generate_texts(llm_server, make_request(ChatPrompt([{"role": "system", "content": "Be brief."}, *turns])))
    system = {"role": "system", "content": "You are the writer.\n\nBe brief."}
    assert llm_server.requests[0].body["messages"] == [system, *turns]


def test_stop_strings_beyond_service_limit_still_end_completion(llm_server):
    llm_server.script = ["kept E dropped"]
    assert generate_texts(llm_server, make_request(stop_strings=tuple("ABCDE"))) == ["kept "]
    assert llm_server.requests[0].body["stop"] == list("ABCD")


def test_reasoning_model_gets_no_temperature_or_stop_parameter(llm_server):
    llm_server.respond = lambda request: "kept; dropped"
    for seed in (None, 3):
        request = make_request(seed=seed, stop_strings=(";",))
        assert generate_texts(llm_server, request, model="o4-mini", temperature=None) == ["kept"]


def test_greedy_and_sampled_requests_use_their_own_temperature_and_seeds(llm_server):
    generate_texts(llm_server, make_request(count=2))
    generate_texts(llm_server, make_request(count=2, seed=5))
    sent = [(request.body["temperature"], request.body.get("seed")) for request in llm_server.requests]
    assert sorted(sent) == [(0.0, None), (1.0, 5), (1.0, 6)]


def test_truncated_reply_is_failed_call(llm_server):
    llm_server.script = [Reply('{"action_type":"clo', finish_reason="length")]
    assert generate_texts(llm_server, make_request()) is None


@pytest.mark.parametrize(("reply", "expected"), [("implied", "explicit writer"), ("ambiguous", "ambiguous")])
def test_action_is_completed_by_environment(llm_server, reply, expected):
    llm_server.script = [reply]
    assert generate_texts(llm_server, make_request()) == [expected]


def test_trained_team_gets_role_model_grammar_and_bare_prompt(llm_server):
    llm_server.extra_parameters = {"structured_outputs"}
    llm_server.script = [Reply(" implied", finish_reason="length")]
    assert generate_texts(llm_server, make_request(role="editor"), model="team") == [" implied"]
    assert llm_server.requests[0].body == {
        "model": "editor",
        "messages": [{"role": "user", "content": "Write."}],
        "temperature": 0.0,
        "structured_outputs": {"grammar": 'start: "ok"'},
    }
    with pytest.raises(UserError, match=r"Set api\.model=team"):
        generate_texts(llm_server, make_request(role="editor"), model="writer")


def test_every_support_role_sends_strict_schema_that_service_accepts(llm_server):
    env = SupportEnv()
    state = env.start(0, "train")
    requests = [Request(role, "Act.", env.observe(state, role)) for role in env.roles]
    assert None not in ApiPolicy(env, llm_server.settings()).generate(requests)
    assert all(request.body["response_format"]["json_schema"]["strict"] for request in llm_server.requests)
