"""The code blocks of the documentation."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


def read_commands(page):
    return list_commands("".join(read_blocks(page, "bash")))


def list_commands(script):
    """Each `marl-support` command of a shell script, as its name and arguments."""
    text = re.sub(r"(?m)^python scripts/(\w+)\.py", r"marl-support \1", script.replace("\\\n", " "))
    lines = (line for line in text.splitlines() if line.startswith("marl-support "))
    return [shlex.split(line, comments=True)[1:] for line in lines]
