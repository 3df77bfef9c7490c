"""Replies on disk, one file each, so that parallel runs can share a directory."""

from pathlib import Path

from marl_support.errors import UserError
from marl_support.records.run import write_atomically


class DiskCache:
    """`setting_name` is the setting that gave `directory`, for error messages."""

    def __init__(self, directory: Path, setting_name: str) -> None:
        self._directory, self._setting_name = directory.expanduser(), setting_name
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._make_error(error) from None

    def get(self, key: str) -> str | None:
        """The stored reply, or None if it is missing or unreadable."""
        try:
            return (self._directory / key).read_bytes().decode()
        except OSError, UnicodeDecodeError:
            return None

    def put(self, key: str, reply: str) -> None:
        try:
            write_atomically(self._directory / key, reply.encode())
        except OSError as error:
            raise self._make_error(error) from None

    def _make_error(self, error: OSError) -> UserError:
        return UserError(f"Cannot write to {self._setting_name}={self._directory}: {error.strerror}.")
