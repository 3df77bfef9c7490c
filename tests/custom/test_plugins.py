import json
import sys
from dataclasses import dataclass
from functools import partial

import pytest

from marl_support.envs import plugins
from marl_support.errors import UserError


def parse_json(text, indent=0):
    return json.loads(text)


@dataclass
class UnhashableCallable:
    status: int = 0

    def __call__(self, text):
        sys.exit(self.status)


class AsyncCallable:
    async def __call__(self):
        return None


def test_load_accepts_dotted_name_and_callable():
    assert plugins.load(f"{__name__}.parse_json", "env.reward") is parse_json
    assert plugins.load(parse_json, "env.reward") is parse_json
    with pytest.raises(UserError, match=r"env\.reward=3 is not a function"):
        plugins.load(3, "env.reward")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n1 / 0", r"ZeroDivisionError.*broken\.py, line 2"),
        ("raise SystemExit", "SystemExit"),
        ("(", "Syntax"),
    ],
)
def test_load_reports_error_raised_on_import(tmp_path, monkeypatch, source, cause):
    (tmp_path / "broken.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=cause):
        plugins.load("broken.reward", "env.reward")


def test_select_arguments_supports_unhashable_callable_and_keeps_partial_keywords():
    offered = {"text": "a", "indent": 4, "other": 1}
    assert plugins.select_arguments(UnhashableCallable(), offered) == {"text": "a"}
    assert plugins.select_arguments(partial(parse_json, indent=2), offered) == {"text": "a"}
    assert plugins.select_arguments(partial(lambda **_: 0, indent=2), offered) == {"text": "a", "other": 1}


def test_get_parameters_does_not_evaluate_annotations():
    def reward(completions: ImportedOnlyForTypeChecking): ...  # noqa: F821

    assert list(plugins.get_parameters(reward)) == ["completions"]


def test_is_async_detects_callable_object_inside_partial():
    assert plugins.is_async(partial(AsyncCallable()))
    assert not plugins.is_async(parse_json)


def test_error_inside_library_call_names_user_file_and_line():
    function = partial(parse_json, indent=2)
    with pytest.raises(UserError) as raised, plugins.wrap_user_errors(function):
        function("{")
    assert str(raised.value).startswith(f"{__name__}.parse_json raised JSONDecodeError")
    assert f"({__file__}, line {parse_json.__code__.co_firstlineno + 1})" in str(raised.value)


def test_sys_exit_becomes_user_error():
    function = UnhashableCallable()
    with (
        pytest.raises(UserError, match=r"Callable called sys\.exit\(0\)"),
        plugins.wrap_user_errors(function),
    ):
        function("")
