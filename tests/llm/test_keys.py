"""Key failover, and the places that a key must never reach."""

import logging
import traceback

import pytest

from marl_support.errors import CallFailed, UserError
from marl_support.llm import redact_secrets, validate_endpoint_settings
from tests.llm.calls import VALID_REPLY, make_client, make_messages, request_scores, run_and_close
from tests.llm.mock_server import Reply, run_mock_server

NO_QUOTA = Reply(raw='{"error": {"message": "No credit.", "code": "insufficient_quota"}}', status=429)


@pytest.fixture
def proxy_server():
    with run_mock_server() as server:
        yield server


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("FIRST_KEY", "first-secret")
    monkeypatch.setenv("SECOND_KEY", "second-secret")


@pytest.mark.parametrize("rejection", [*(Reply(status=status) for status in (401, 402, 403, 429)), NO_QUOTA])
def test_rejected_key_fails_over_to_next(llm_server, rejection):
    llm_server.respond = lambda request: VALID_REPLY if request.key == "second-secret" else rejection
    client = make_client(llm_server, api_key_env=["FIRST_KEY", "UNSET_KEY", "SECOND_KEY"])
    assert request_scores(client, "a", "b") == [0.5, 0.5]
    assert [request.key for request in llm_server.requests] == ["first-secret", *["second-secret"] * 2]


@pytest.mark.parametrize("rejection", [Reply(status=402), NO_QUOTA])
def test_exhausted_quota_is_fatal_without_retry(llm_server, rejection):
    llm_server.respond = lambda request: rejection
    errors = request_scores(make_client(llm_server, api_key_env=["FIRST_KEY"]), "a", "b")
    assert all(isinstance(error, UserError) and "credit" in str(error) for error in errors)
    assert len(llm_server.requests) == 1


def test_403_after_success_fails_only_that_call(llm_server):
    llm_server.script = [VALID_REPLY, Reply("flagged for harassment", status=403), VALID_REPLY]
    before, error, after = request_scores(make_client(llm_server, api_key_env=["FIRST_KEY"]), *"abc")
    assert before == after == 0.5
    assert isinstance(error, CallFailed) and "flagged for harassment" in str(error)


def test_403_before_concurrent_success_fails_only_that_call(llm_server):
    client = make_client(llm_server, api_key_env=["FIRST_KEY"])

    def respond(request):
        while request.prompt == "civil" and not client.get_usage()["judge/failures"]:
            if llm_server.closing.wait(0.01):
                break
        return VALID_REPLY if request.prompt == "civil" else Reply("flagged", status=403)

    llm_server.respond = respond
    error, score = request_scores(client, "rude", "civil", concurrently=True)
    assert isinstance(error, CallFailed) and score == 0.5


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 500])
def test_credentials_reach_no_error_or_log(llm_server, caplog, status):
    caplog.set_level(logging.DEBUG)

    def echo_credentials(request):
        text = f"bad {request.key} fir****cret at {request.path} with {request.headers['x-gateway']}"
        return Reply(raw=f'{{"error": "{text}"}}', status=status)

    llm_server.respond = echo_credentials
    client = make_client(
        llm_server,
        base_url=llm_server.url.replace("/v1", "/path-secret/v1"),
        api_key_env=["FIRST_KEY"],
        extra_headers={"X-Gateway": "Token header-secret"},
        extra_query={"code": "query-secret"},
    )
    (error,) = request_scores(client, "a")
    assert llm_server.requests[0].path == "/path-secret/v1/chat/completions?code=query-secret"
    assert "HTTP Request" in caplog.text
    assert "cret" not in "".join(traceback.format_exception(error)) + caplog.text + repr(client.endpoint)


def test_echoed_key_is_not_cached(llm_server, tmp_path):
    llm_server.respond = lambda request: f"Your key is {request.key}."
    client = make_client(llm_server, api_key_env=["FIRST_KEY"], cache_dir=tmp_path)
    run_and_close(client, client.generate_text(make_messages()))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Your key is REDACTED."]


@pytest.mark.parametrize("variables", [[], ["FIRST_KEY"]])
def test_ambient_openai_variables_are_not_sent_to_other_hosts(llm_server, monkeypatch, variables):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer ambient\nX-Gateway: ambient")
    llm_server.script = [VALID_REPLY]
    assert request_scores(make_client(llm_server, api_key_env=variables), "a") == [0.5]
    (request,) = llm_server.requests
    assert "ambient" not in str(request.headers)
    assert (request.key == "first-secret") == bool(variables)


def test_loopback_bypasses_proxy_and_redirect_is_not_followed(llm_server, proxy_server, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, proxy_server.url.removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    llm_server.script = [VALID_REPLY, Reply(status=307, headers={"Location": proxy_server.url})]
    score, error = request_scores(make_client(llm_server), "a", "b")
    assert score == 0.5 and "HTTP 307" in str(error)
    assert proxy_server.requests == []


def test_missing_or_unencodable_key_is_reported_by_variable(llm_server, monkeypatch):
    with pytest.raises(UserError, match="Set UNSET_KEY"):
        make_client(llm_server, api_key_env=["UNSET_KEY"])
    monkeypatch.setenv("FIRST_KEY", "first\u200b-secret")
    with pytest.raises(UserError, match="FIRST_KEY contains an invisible"):
        make_client(llm_server, api_key_env=["FIRST_KEY"])


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": "pasted"},
        {"api_key_env": ["sk-pasted"]},
        {"api_key_env": ["gsk_pasted"]},
        {"api_key_env": "pasted"},
        {"base_url": "http://user:pasted@localhost/v1"},
        {"base_url": "http://localhost/v1?key=pasted"},
        {"base_url": "http://localhost:pasted/v1"},
        {"base_url": "http://localhost/REDACTED/v1"},
        {"extra_headers": {"X-Key": "pasted\n"}},
        {"extra_body": {"messages": "pasted"}},
    ],
)
def test_invalid_setting_of_unused_endpoint_is_named_without_value(settings):
    validate_endpoint_settings({"kind": "rule", "base_url": None}, "judge")
    with pytest.raises(UserError, match=rf"^judge\.{next(iter(settings))}: ") as caught:
        validate_endpoint_settings({"kind": "rule", **settings}, "judge")
    assert "pasted" not in "".join(traceback.format_exception(caught.value))


def test_redact_secrets_removes_credentials_and_keeps_ordinary_values():
    ordinary = {
        "judge": {"base_url": "https://host:8000/openai/v1/", "api_key_env": ["OPENAI_API_KEY"]},
        "url": None,
        "max_tokens": 5,
        "env": {"dataset": "https://host/data/rows.csv", "eos_token": "</s>", "text": "a@b?"},
    }
    assert redact_secrets(ordinary) == ordinary
    private = {
        "judge": {"base_url": "http://host/hunter2/v1", "extra_headers": {"X-A": "hunter2"}},
        "roles": {"a": {"api": {"api_key_env": ["gsk_hunter2"], "extra_body": {"api_key": "hunter2"}}}},
        "api.extra_query.code": "hunter2",
        "url": "http://user:hunter2@host?hunter2",
        "env": {"dataset": "https://host/rows.csv?token=hunter2"},
    }
    redacted = redact_secrets(private)
    assert "hunter2" not in str(redacted)
    assert redacted["judge"]["base_url"] == "http://host/REDACTED/v1"
    assert redact_secrets(redacted) == redacted
