"""When W&B goes online, and what it records. W&B caches its settings, so most cases use a subprocess."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from marl_support.errors import UserError
from marl_support.training import tracking
from marl_support.training.settings import WandbSettings

KEY = "a" * 40


class ViewerHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.request_count += 1
        body = json.dumps({"data": {"viewer": {"id": "1", "entity": "team", "username": "user"}}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep test output quiet."""


@pytest.fixture
def wandb_service():
    with ThreadingHTTPServer(("127.0.0.1", 0), ViewerHandler) as server:
        server.request_count = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def choose_auto_mode(tmp_path, wandb_service):
    def run(**variables):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("WANDB", "NETRC"))
        }
        isolated = {
            "HOME": str(tmp_path),
            "WANDB_CONFIG_DIR": str(tmp_path / "config"),
            "WANDB_BASE_URL": f"http://127.0.0.1:{wandb_service.server_port}",
            "WANDB_ERROR_REPORTING": "false",
            "PYTHONPATH": os.getcwd(),  # noqa: PTH109
        }
        code = (
            "from marl_support.training import tracking; tracking.LOGIN_TIMEOUT_SECONDS = 60; "
            "print(tracking.choose_mode('auto'))"
        )
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": True}
        process = subprocess.run(
            [sys.executable, "-c", code], env=inherited | isolated | variables, **options
        )
        return process.stdout.strip(), process.stderr

    return run


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_auto_obeys_settings_file_without_request(choose_auto_mode, wandb_service, tmp_path, mode):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb" / "settings").write_text(f"[default]\nmode = {mode}\n")
    assert choose_auto_mode(WANDB_API_KEY=KEY)[0] == mode
    assert wandb_service.request_count == 0


def test_dryrun_is_offline_and_conflicts_with_online(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "dryrun")
    assert tracking.choose_mode("auto") == "offline"
    with pytest.raises(UserError, match="W&B's own mode is offline"):
        tracking.choose_mode("online")


def test_auto_reports_missing_login_and_finds_world_readable_netrc(choose_auto_mode, wandb_service, tmp_path):
    mode, messages = choose_auto_mode()
    assert mode == "offline" and "W&B is offline: no login was found" in messages
    netrc = tmp_path / ".netrc"
    netrc.write_text(f"machine 127.0.0.1:{wandb_service.server_port} login user password {KEY}\n")
    netrc.chmod(0o644)
    assert choose_auto_mode()[0] == "online"


def test_no_wandb_file_holds_key_from_config_or_command_line(tmp_path, monkeypatch):
    url = "http://127.0.0.1/hunter2/v1"
    monkeypatch.setattr(sys, "argv", arguments := ["marl-support", f"judge.base_url={url}"])
    config = {"judge": {"base_url": url}}
    with tracking.open_wandb_run(WandbSettings(mode="offline"), config, tmp_path, "run", None) as run:
        assert sys.argv is arguments
        tracking.log_metrics(run, {"phase": "train", "step": 1})
    contents = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"/REDACTED/v1" in contents and b"hunter2" not in contents
