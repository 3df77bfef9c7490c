"""Start `marl-support serve` as a child process on a free loopback port, for tests and benchmarks."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from marl_support.envs.remote.http_client import KEY_VARIABLE
from marl_support.errors import UserError
from marl_support.server.listener import BANNER


class ServerProcess(NamedTuple):
    url: str
    pid: int


@contextmanager
def start_server_process(
    *overrides: str, variables: Mapping[str, str] | None = None
) -> Iterator[ServerProcess]:
    command = [sys.executable, "-c", "from marl_support.cli.main import main; main('serve')"]
    environment = {**os.environ, KEY_VARIABLE: "", **(variables or {})}
    with subprocess.Popen(
        [*command, "port=0", *overrides], stdout=subprocess.PIPE, env=environment, text=True
    ) as child:
        try:
            assert child.stdout
            banner = next((line for line in child.stdout if line.startswith(BANNER)), None)
            if banner is None:
                raise UserError("The server did not start. Its error is above.")
            yield ServerProcess(banner.removeprefix(BANNER).strip(), child.pid)
        finally:
            child.kill()
