import pytest

from tests.llm.mock_server import llm_server
from tests.server.harness import start_server

__all__ = ["llm_server"]


@pytest.fixture(scope="package")
def client():
    with start_server() as client:
        yield client
