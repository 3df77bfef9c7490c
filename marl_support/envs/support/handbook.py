"""The rules that a trained team learns, written out for models and people who have not learned them."""

from functools import lru_cache

from marl_support.envs.support.domain import MIXED, Domain
from marl_support.envs.support.rules import render_rule


@lru_cache(maxsize=256)
def build_handbook(domain: Domain, category: str, prints_rules: bool) -> str:
    """The procedure and the rules for tickets of `category`. With `prints_rules`, each ticket has its own."""
    spec = domain.spec
    lookups = "; ".join(
        f"{lookup} for {', '.join(categories)}"
        for lookup in spec.lookups
        if (categories := [name for name, source in spec.categories.items() if source == lookup])
    )
    rules = "the ticket lists them"
    if not prints_rules:
        families = tuple(
            name for name, family in domain.families.items() if category in (family.category, MIXED)
        )
        rules = "; ".join(
            render_rule(
                rule, domain.currency, get_risk_text=lambda risk: f"{risk} ({spec.risk_notes[risk].train[0]})"
            )
            for rule in domain.get_rules(families)
        )
    by_manager = ", ".join(name for name, remedy in spec.remedies.items() if remedy.by_manager)
    exception = f", but may resolve with {by_manager}" if by_manager else ""
    return (
        f"Check the records before any remedy: {lookups}; two look-ups for {MIXED}. "
        "Settle the urgent issue first. Tell the customer the outcome, and name no other remedy or sum. "
        f"Rules, first match wins: {rules}. An alert changes the rules. Escalate claims above the limit. "
        "A directive overrides the rules unless it says grant. "
        f"Authority, highest first: {', '.join(spec.authorities)}. "
        f"The manager returns the ticket to support with the directed remedy{exception}."
    )
