"""Read a user's text file, and compare names as people type them."""

import math
import re
import unicodedata
from pathlib import Path

lazy from charset_normalizer import from_bytes

from marl_support.errors import UserError

ENCODINGS = ("utf_8", "utf_16", "cp1252")
"""In order of preference: the library's own ranking can read valid UTF-8 as Windows-1252."""


def read_bytes(file: str | Path, setting: str, max_megabytes: int) -> bytes:
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > max_megabytes * 2**20:
            raise UserError(f"{file} is larger than the {max_megabytes} MiB limit for {setting}.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {setting}={file}: {error.strerror}.") from None


def read_text(file: str | Path, setting: str, max_megabytes: int) -> str:
    """The file's text, without a byte order mark and with `\\n` for every line ending."""
    data = read_bytes(file, setting, max_megabytes)
    matches = from_bytes(data, cp_isolation=list(ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise UserError(f"{setting}={file} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def normalize_name(name: object) -> str:
    """`name` in lower case, with one underscore for each run of spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())
