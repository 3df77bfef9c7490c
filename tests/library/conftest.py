from tests.llm.mock_server import llm_server

__all__ = ["llm_server"]
