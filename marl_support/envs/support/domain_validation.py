"""Check that a domain's sections agree, that every case is decided and that every rule can fire."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from string import Formatter

from marl_support.envs.support.actions import RESERVED_WORDS, Fault
from marl_support.envs.support.domain import MIXED, Domain
from marl_support.envs.support.domain_schema import ConditionSpec, DomainSpec, DriftSpec, Wordings
from marl_support.envs.support.policy import Policy
from marl_support.envs.support.rules import AGE, AMOUNT, Condition, RecordValues, find_rule, list_conditions
from marl_support.envs.support.yaml_file import ContentError, KeyPath

MAX_CASES_PER_FINDING = 100_000
_BUILT_IN_FIELDS = ("finding", "risk", AMOUNT, AGE)
_RECORD_KEYS = ("status", "state", "currency", "urgent", "risk_note", "directives", "text", "category")
_PLACEHOLDERS = {
    "authority": ("source", "remedy"),
    "directive": ("remedy",),
    "new_remedy": ("finding", "remedy", "rule"),
    "withdraw_remedy": ("remedy", "instead", "rule"),
    "cap_remedy": ("remedy", "instead", "cap", "rule"),
    "new_window": ("window", "days"),
    "lookup_outage": ("lookup", "fallback"),
    "rename_field": (),
}
_EFFECT_KEYS = {
    "withdraw_remedy": ("remedy", "instead"),
    "cap_remedy": ("remedy", "instead", "cap"),
    "lookup_outage": ("lookup", "fallback"),
}


def build_domain(spec: DomainSpec) -> Domain:
    """Raises `ContentError` with the key of the first mistake."""
    validate_references(spec)
    domain = Domain(spec)
    fired = _evaluate_all_cases(domain)
    for index in range(len(domain.rules)):
        if index not in fired:
            cause = (
                "this rule can never fire: no case meets its conditions, or earlier rules decide all that do"
            )
            raise ContentError(("rules", index), cause)
    return domain


def apply_policy(domain: Domain, policy: Policy) -> Domain:
    """Return `domain` with the fields that `policy` sets. Raises `ContentError`."""
    spec, fields = domain.spec, policy.model_fields_set
    windows = policy.windows.model_dump() if "windows" in fields else {}
    for name in windows:
        _require(("windows", name), name, spec.windows)
    spec = spec.model_copy(
        update={
            "limits": policy.limits if "limits" in fields else spec.limits,
            "windows": spec.windows | windows,
            "drift_chance": spec.drift_chance | policy.drift_chance,
        }
    )
    _require_currency(("limits",), spec.limits, spec)
    result = Domain(spec)
    if "drift" in fields:
        kinds, events = {event.kind: event for event in spec.drift}, []
        for index, event in enumerate(policy.drift):
            _require(("drift", index, "kind"), event.kind, kinds)
            events.append(
                kinds[event.kind].model_copy(update=dict(event) | {"cap": event.cap or kinds[event.kind].cap})
            )
            if events[-1].effect == "cap_remedy":
                _require_currency(("drift", index, "cap"), events[-1].cap, spec)
        result.active_drift = tuple(events)
    _evaluate_all_cases(result)
    return result


def _require(key_path: KeyPath, value: object, known: Collection[str]) -> None:
    if value not in known:
        choices = ", ".join(itertools.islice(known, 30)) + (", ..." if len(known) > 30 else "")
        raise ContentError(
            key_path, f"{value!r} is not one of: {choices}" if known else f"{value!r} is not defined"
        )


def _require_currency(key_path: KeyPath, table: Collection[str], spec: DomainSpec) -> None:
    if spec.currency not in table:
        raise ContentError(
            key_path, f"this needs an {spec.currency} entry, the currency of generated amounts"
        )


def _require_unique(entries: Iterable[tuple[KeyPath, str]], taken: Iterable[str] = ()) -> None:
    """No text may stand for two things, since a reader could not tell them apart."""
    owners: dict[str, KeyPath | None] = dict.fromkeys(taken)
    for key_path, text in entries:
        if (owner := owners.setdefault(text.casefold(), key_path)) != key_path:
            use = f"already used by {'.'.join(map(str, owner))}" if owner else "a reserved word"
            raise ContentError(key_path, f"{text!r} is {use}")


def validate_references(spec: DomainSpec) -> None:
    _require_currency(("limits",), spec.limits, spec)
    _validate_names(spec)
    for category, lookup in spec.categories.items():
        _require(("categories", category), lookup, spec.lookups)
    for name, family in spec.families.items():
        _require(("families", name, "category"), family.category, spec.categories)
        for index, finding in enumerate(family.findings):
            _require(("families", name, "findings", index), finding, spec.findings)
    used_categories = dict.fromkeys(family.category for family in spec.families.values())
    for task, categories in spec.tasks.items():
        for index, category in enumerate(categories):
            _require(("tasks", task, index), category, used_categories)
    if spec.neutral_finding:
        _require(("neutral_finding",), spec.neutral_finding, spec.findings)
    used_findings = {spec.neutral_finding, *(f for family in spec.families.values() for f in family.findings)}
    for finding in spec.findings:
        if finding not in used_findings:
            raise ContentError(("findings", finding), "no family has this finding")
    for index, rule in enumerate(spec.rules):
        _require(("rules", index, "then"), rule.then, spec.remedies)
        for field, condition in rule.when.items():
            _validate_condition(("rules", index, "when", field), field, condition, spec)
    for index, event in enumerate(spec.drift):
        _validate_drift(("drift", index), event, spec)
    for name, wordings in spec.templates.items():
        _validate_placeholders(("templates", name), wordings, _PLACEHOLDERS[name])


def _validate_names(spec: DomainSpec) -> None:
    _require_unique(((("lookups", name), name) for name in spec.lookups), RESERVED_WORDS)
    _require_unique((("lookups", name), s.action_type or f"query_{name}") for name, s in spec.lookups.items())
    _require_unique(((("categories", name), name) for name in spec.categories), [MIXED])
    _require_unique((("authorities", index), name) for index, name in enumerate(spec.authorities))
    _require_unique(((("drift", index), event.kind) for index, event in enumerate(spec.drift)), ["none"])
    # A manager's `return` takes a remedy or a fault, so the two share one namespace.
    arguments: list[tuple[KeyPath, str]] = [(("remedies", name), name) for name in spec.remedies]
    arguments += [(("risk_notes", name), name) for name in spec.risk_notes]
    arguments += [(("drift", index), event.fault or event.kind) for index, event in enumerate(spec.drift)]
    _require_unique(arguments, [*Fault, "grant"])
    for lookup, lookup_spec in spec.lookups.items():
        fields = ((("lookups", lookup, "fields", name), name) for name in lookup_spec.fields)
        _require_unique(fields, (*_BUILT_IN_FIELDS, *_RECORD_KEYS))
    _require_unique((("findings", name), text) for name, w in spec.findings.items() for text in w.get_all())
    notes: list[tuple[KeyPath, str]] = [(("harmless_notes",), text) for text in spec.harmless_notes.get_all()]
    notes += [(("risk_notes", name), text) for name, w in spec.risk_notes.items() for text in w.get_all()]
    _require_unique(notes)
    _require_unique((("remedies", name), text) for name, r in spec.remedies.items() for text in r.templates)


def _validate_condition(key_path: KeyPath, field: str, condition: ConditionSpec, spec: DomainSpec) -> None:
    fields = [(name, values) for lookup in spec.lookups.values() for name, values in lookup.fields.items()]
    _require(key_path, field, dict.fromkeys([*_BUILT_IN_FIELDS, *dict(fields)]))
    built_in: dict[str, Collection[str]] = {"finding": spec.findings, "risk": spec.risk_notes}
    choices = built_in.get(
        field, [value for name, values in fields if name == field for value in values.values]
    )
    bounds = [bound for bound in (condition.above, condition.at_most) if bound is not None]
    if field in built_in or choices:
        if bounds:
            raise ContentError(key_path, f"{field} is not a number, so give a value or a list of values")
        for index, value in enumerate(condition.values):
            _require((*key_path, index), value, choices)
    elif condition.values or not bounds:
        raise ContentError(key_path, f"{field} is a number, so give above or at_most")
    for bound in bounds:
        if isinstance(bound, str):
            if field != AGE:
                raise ContentError(key_path, f"{bound!r} is not a number, and only {AGE} takes a window")
            _require(key_path, bound, spec.windows)


def _validate_drift(key_path: KeyPath, event: DriftSpec, spec: DomainSpec) -> None:
    required = _EFFECT_KEYS.get(event.effect, ())
    for key in ("remedy", "instead", "cap", "lookup", "fallback"):
        if bool(getattr(event, key)) != (key in required):
            verb = "needs" if key in required else "does not take"
            raise ContentError((*key_path, key), f"the effect {event.effect} {verb} {key}")
    if required:
        for key in required[:2]:
            _require((*key_path, key), getattr(event, key), spec.lookups if event.lookup else spec.remedies)
        if getattr(event, required[0]) == getattr(event, required[1]):
            raise ContentError((*key_path, required[1]), f"this must differ from {required[0]}")
    if event.cap:
        _require_currency((*key_path, "cap"), event.cap, spec)
    if event.alerts and event.effect == "edit_rules":
        raise ContentError((*key_path, "alerts"), "the alerts of edit_rules are set under templates")
    if event.alerts:
        _validate_placeholders((*key_path, "alerts"), event.alerts, _PLACEHOLDERS[event.effect], False)


def _validate_placeholders(
    key_path: KeyPath, wordings: Wordings, allowed: Sequence[str], all_required: bool = True
) -> None:
    for text in wordings.get_all():
        try:
            parts = [part for part in Formatter().parse(text) if part[1] is not None]
        except ValueError as error:
            raise ContentError(key_path, f"{text!r} is not a template: {error}") from None
        names = [name for _, name, _, _ in parts]
        if any(name not in allowed or spec or conversion for _, name, spec, conversion in parts):
            choices = ", ".join(f"{{{name}}}" for name in allowed) or "none"
            raise ContentError(key_path, f"{text!r} has an unknown placeholder. The choices are: {choices}")
        missing = [name for name in allowed if name not in (*names, "rule")]
        if all_required and missing and "rule" not in names:
            raise ContentError(key_path, f"{text!r} needs the placeholder {{{missing[0]}}}")


def _list_boundary_values(
    conditions: Iterable[Condition], field: str, low: float, high: float
) -> list[float]:
    """One value of `field` for each interval that the thresholds of `conditions` divide low..high into."""
    thresholds = [c.threshold for c in conditions if c.field == field]
    above = (t + 0.01 if field == AMOUNT else math.floor(t) + 1 for t in thresholds)
    return sorted({low, *(value for value in above if low <= value <= high)})


def _list_records(domain: Domain, lookup: str, finding: str) -> Iterator[RecordValues]:
    conditions = list_conditions(domain.rules, finding)
    tested = {condition.field for condition in conditions}
    options: dict[str, Sequence] = (
        {AGE: _list_boundary_values(conditions, AGE, 0, math.inf)} if AGE in tested else {}
    )
    for name, field in domain.spec.lookups[lookup].fields.items():
        if name in tested:
            bounds = field.range
            options[name] = (
                _list_boundary_values(conditions, name, bounds.min, bounds.max) if bounds else field.values
            )
    amounts = _list_boundary_values(conditions, AMOUNT, 0, math.inf)
    if len(amounts) * math.prod(map(len, options.values())) > MAX_CASES_PER_FINDING:
        raise ContentError(
            ("findings", finding), f"its rules distinguish more than {MAX_CASES_PER_FINDING} cases"
        )
    for amount, *values in itertools.product(amounts, *options.values()):
        yield RecordValues(finding, amount, tuple(zip(options, values, strict=True)))


def _evaluate_all_cases(domain: Domain) -> set[int]:
    """Return the indices of the rules that decide a case. Raises `ContentError` if a case has no rule."""
    fired = set()
    for name, family in domain.families.items():
        for finding in domain.list_findings((name,)):
            for record in _list_records(domain, family.lookup, finding):
                for risk in (None, *domain.spec.risk_notes):
                    if (rule := find_rule(domain.rules, record, risk)) is None:
                        values = [*record.fields, *([(AMOUNT, record.amount)] if record.amount else [])]
                        details = "".join(f", {field} {value}" for field, value in values)
                        raise ContentError(
                            ("findings", finding), f"no rule decides the case {finding!r}{details}"
                        )
                    fired.add(domain.rules.index(rule))
    return fired
