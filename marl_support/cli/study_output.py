"""Print and store the results of `compare`, `perturb` and `crossplay`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from rich.console import Console
from rich.table import Table

from marl_support.errors import UserError
from marl_support.evaluation.study_settings import OutputSettings
from marl_support.records.hashing import hash_values
from marl_support.records.run import write_atomically
lazy from marl_support.analysis.comparison_output import escape_markdown, format_markdown_table

type Block = str | list[list[str]]
"""A paragraph, or a table whose first row is its header."""


def reject_existing_output(settings: OutputSettings, file_names: Iterable[str]) -> None:
    if settings.output_dir is None or settings.overwrite:
        return
    for name in file_names:
        if (path := Path(settings.output_dir, name).expanduser()).exists():
            raise UserError(f"{path} exists. Choose another output_dir, or set overwrite=true.")


def print_blocks(blocks: Sequence[Block]) -> None:
    console = Console(width=200, markup=False, highlight=False, emoji=False)
    for block in blocks:
        if isinstance(block, str):
            console.print(block, soft_wrap=True)
        else:
            (label, *headings), *rows = block
            table = Table(label, box=None, pad_edge=False)
            for heading in headings:
                table.add_column(heading, justify="right")
            for row in rows:
                table.add_row(*row)
            console.print(table, "", sep="\n")


def store_report(
    report: msgspec.Struct, blocks: Sequence[Block], output_dir: str | None, file_names: Sequence[str]
) -> Path:
    """Write JSON and Markdown. The default directory is named after the content, so it replaces nothing."""
    json_name, markdown_name = file_names
    content = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
    markdown = "\n".join(
        f"{escape_markdown(block)}\n" if isinstance(block, str) else format_markdown_table(block)
        for block in blocks
    )
    default = Path("runs", Path(json_name).stem, hash_values(content.decode(), markdown)[:12])
    directory = Path(output_dir or default).expanduser()
    write_atomically(directory / markdown_name, markdown.encode())
    write_atomically(directory / json_name, content)
    return directory
