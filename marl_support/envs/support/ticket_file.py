"""`env.tickets=FILE`: real customer messages, put on generated records."""

import hashlib
import logging
from collections.abc import Mapping
from random import Random

from marl_support.envs.protocol import Split
from marl_support.envs.support.domain import Domain
from marl_support.envs.support.openings import Facts, Opening, draw_domain_opening
from marl_support.envs.support.ticket_columns import ColumnMap
from marl_support.envs.support.ticket_rows import TicketRow, read_ticket_rows
from marl_support.envs.text_files import normalize_name
from marl_support.errors import UserError

log = logging.getLogger(__name__)

SPLIT_BY_DECILE: tuple[Split, ...] = ("test", "test", "validation", *("train",) * 7)


def _normalize_message(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def get_split(text: str) -> Split:
    """A function of the message's letters and digits alone, so that editing a file moves no other message."""
    digest = hashlib.sha256(_normalize_message(text).encode()).digest()
    return SPLIT_BY_DECILE[int.from_bytes(digest) % len(SPLIT_BY_DECILE)]


class TicketFile:
    """An `OpeningSource`. Its draws do not depend on the order of the rows."""

    def __init__(
        self, file: str, category_map: Mapping[str, str], domain: Domain, column_map: ColumnMap
    ) -> None:
        self._domain = domain
        families = _map_categories(category_map, domain)
        statuses = {normalize_name(name) for family in domain.families.values() for name in family.findings}
        self.splits: dict[Split, list[Opening]] = {split: [] for split in SPLIT_BY_DECILE}
        for row in read_ticket_rows(file, column_map, families, statuses):
            family = families[row.category]
            try:
                facts = _make_facts(row, family, domain)
            except ValueError as error:
                raise UserError(f"{row.location}: {error}.") from None
            self.splits[get_split(row.text)].append(Opening(row.text, family, facts, language="unknown"))
        for openings in self.splits.values():
            openings.sort(key=lambda opening: (_normalize_message(opening.text), repr(opening)))
        self._sources = _replace_empty_splits(file, self.splits)
        self._pools: dict[tuple[Split, tuple[str, ...]], list[Opening]] = {}

    def __call__(self, rng: Random, split: Split, families: tuple[str, ...]) -> Opening:
        """A message of one of `families`, or any message when the split has none of those."""
        if not (openings := self._sources[split]):
            return draw_domain_opening(self._domain, rng, split, families)
        if (split, families) not in self._pools:
            self._pools[split, families] = [each for each in openings if each.family in families] or openings
        return rng.choice(self._pools[split, families])


def _replace_empty_splits(file: str, splits: Mapping[Split, list[Opening]]) -> dict[Split, list[Opening]]:
    """What each split draws from. A very small file can leave one empty, and no message may serve two."""
    sources = dict(splits)
    if not sources["test"] and sources["validation"]:
        sources["test"], sources["validation"] = sources["validation"], []
        log.warning("%s: no message falls in the test split, which takes the validation messages.", file)
    for split in (split for split, openings in sources.items() if not openings):
        log.warning("%s: too few messages for the %s split, which uses the domain's own.", file, split)
    return sources


def read_tickets(
    file: str | None,
    category_map: Mapping[str, str] | None,
    domain: Domain,
    column_map: ColumnMap | None = None,
) -> TicketFile | None:
    for setting, value in (("category_map", category_map), ("column_map", column_map)):
        if value and not file:
            raise UserError(f"env.{setting} is set, but there is no ticket file. Add env.tickets=FILE.")
    return TicketFile(file, category_map or {}, domain, column_map or {}) if file else None


def _map_categories(category_map: Mapping[str, str], domain: Domain) -> dict[str, str]:
    """The family of each normalised category. A family's own name needs no entry in `category_map`."""
    if not isinstance(category_map, Mapping):
        raise UserError("env.category_map must be a mapping, such as {my_category:FAMILY}.")
    families = {normalize_name(name): name for name in domain.families}
    for category, family in category_map.items():
        if normalize_name(family) not in families:
            raise UserError(
                f"env.category_map.{category}={family} is not one of {', '.join(domain.families)}."
            )
    return families | {
        normalize_name(key): families[normalize_name(value)] for key, value in category_map.items()
    }


def _make_facts(row: TicketRow, family: str, domain: Domain) -> Facts:
    statuses = {normalize_name(name): name for name in domain.families[family].findings}
    if row.status is not None and normalize_name(row.status) not in statuses:
        raise ValueError(f"status {row.status!r} is not one of {family}'s: {', '.join(statuses.values())}")
    currency = row.currency or domain.currency
    if currency != domain.currency and row.amount is None:
        raise ValueError(
            f"a row in {currency} needs an amount, since generated ones are in {domain.currency}"
        )
    domain.check_currency(currency)
    status = None if row.status is None else statuses[normalize_name(row.status)]
    return Facts(status, row.amount, currency, row.age_days)
