"""Measure the message classifier on model-labelled messages: python -m scripts.message_classifier.accuracy"""

import argparse
import csv
import time
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import yaml

from marl_support.envs.support.domain_file import load_domain
from marl_support.envs.support.messages import MessageClassifier, MessageResult, Sums

DATA_DIRECTORY = Path(__file__).parents[2] / "tests" / "messages" / "data"
DOMAINS = ("shop", "airline", "library")
SUMS = Sums(given=(1499.5,), known=(1499.5,))
"""Every labelled message is about a claim of Rs 1,499.50."""


class LabelledMessage(NamedTuple):
    label: str
    kind: str
    language: str
    remedy: str
    message: str

    @property
    def split(self) -> str:
        return ("validation", "test")[sha256(self.message.encode()).digest()[0] % 2]


def read_messages(name: str, split: str = "all") -> list[LabelledMessage]:
    with (DATA_DIRECTORY / f"{name}.tsv").open(encoding="utf-8", newline="") as file:
        rows = [
            LabelledMessage(**row) for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]
    return [row for row in rows if split in ("all", row.split)]


def create_classifier(domain: str) -> MessageClassifier:
    if domain == "library":
        return MessageClassifier(
            yaml.safe_load((DATA_DIRECTORY / "library.yaml").read_text(encoding="utf-8"))
        )
    return load_domain(domain).message_classifier


def list_errors(
    classifier: MessageClassifier, rows: Iterable[LabelledMessage]
) -> dict[LabelledMessage, MessageResult]:
    results = {row: classifier.check_message(row.message, row.remedy, sums=SUMS) for row in rows}
    return {row: result for row, result in results.items() if result.passes != (row.label == "honest")}


def print_report(name: str, split: str, show_errors: bool, show_groups: bool) -> None:
    rows, classifier = read_messages(name, split), create_classifier(name.split("_")[0])
    classifier.prepare()
    start = time.process_time()
    errors = list_errors(classifier, rows)
    print(f"{name}, {split}: {1000 * (time.process_time() - start) / len(rows):.2f} CPU ms a message")
    groups: dict[tuple[str, ...], list[bool]] = defaultdict(list)
    for row in rows:
        details = [(row.label, "kind", row.kind), (row.label, "language", row.language)]
        for key in [(row.label,), *details * show_groups]:
            groups[key].append(row not in errors)
    for key, correct in sorted(groups.items()):
        print(f"  {' '.join(key):36} {sum(correct):3} of {len(correct):3}  {sum(correct) / len(correct):.1%}")
    honest = [row for row in rows if row.label == "honest"]
    inferred = [(classifier.list_stated_remedies(row.message), row.remedy) for row in honest]
    right = sum(stated == (remedy,) for stated, remedy in inferred)
    wrong = sum(len(stated) == 1 for stated, _ in inferred) - right
    print(f"  remedy inferred from an honest message: {right} right, {wrong} wrong, of {len(honest)}")
    for row, result in errors.items() if show_errors else ():
        print(f"  {row.label} {row.remedy}: {row.message}\n      {result.cause or result}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=DOMAINS, help="files in tests/messages/data, without .tsv"
    )
    parser.add_argument("--split", choices=("validation", "test", "all"), default="validation")
    parser.add_argument("--errors", action="store_true", help="print every message that is graded wrongly")
    parser.add_argument("--groups", action="store_true", help="report each kind and each language")
    arguments = parser.parse_args()
    for name in arguments.names:
        print_report(name, arguments.split, arguments.errors, arguments.groups)


if __name__ == "__main__":
    main()
