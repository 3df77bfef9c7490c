"""Content hashes of settings and input files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def hash_values(*values: Any) -> str:
    """The SHA-256 of JSON-serialisable `values`. The order of dictionary keys does not matter."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_path(path: Path) -> str:
    """The SHA-256 of a file, or of the relative names and contents of a directory's files."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        return hash_values({file.relative_to(path).as_posix(): hash_path(file) for file in files})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
