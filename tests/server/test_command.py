"""The command itself, in its own process."""

import re

import httpx
import pytest

from marl_support.errors import UserError
from marl_support.server.listener import open_listener
from marl_support.server.process import start_server_process
from tests.conftest import get_error
from tests.server.harness import finish_episode, reset_session, run_in_process


def test_command_serves_episode_without_importing_torch(capfd):
    with (
        start_server_process(variables={"PYTHONPROFILEIMPORTTIME": "1"}) as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        assert server.url.startswith("http://127.0.0.1:")
        assert finish_episode(client, reset_session(client, seed=0), run_in_process(0, player="expert"))[
            "info"
        ]["success"]
        assert client.get("/metadata").json()["name"] == "marl-support"
    imported = set(re.findall(r"\| +(\w+)", capfd.readouterr().err))
    assert "openenv" in imported and "torch" not in imported


def test_open_listener_raises_on_port_in_use():
    with open_listener("127.0.0.1", 0) as taken, pytest.raises(UserError, match="Choose another port"):
        open_listener(*taken.getsockname())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["device=cpu"], "device has no effect without team"),
        (["team=missing", "judge=local"], "judge has no effect with team"),
        (["team=missing", "idle_seconds=5"], "idle_seconds has no effect with team"),
        (["team=missing"], "missing is not a training run or an export"),
    ],
)
def test_invalid_or_unused_setting_is_rejected(capsys, overrides, message):
    assert message in get_error(capsys, "serve", "port=0", *overrides)
