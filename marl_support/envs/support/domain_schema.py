"""The sections of a domain file, as types. docs/domains.md describes each."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    StringConstraints,
    model_validator,
)

from marl_support.envs.protocol import Split
from marl_support.envs.support.policy import DriftEvent, Limits, Probability, Strict
from marl_support.envs.support.tasks import TaskName

type Effect = Literal["withdraw_remedy", "cap_remedy", "lookup_outage", "rename_field", "edit_rules"]
type TemplateName = Literal[
    "authority",
    "directive",
    "new_remedy",
    "withdraw_remedy",
    "cap_remedy",
    "new_window",
    "lookup_outage",
    "rename_field",
]


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _check_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier() and name.islower() and name[0] != "_"):
        raise ValueError(
            "a name has only lower-case letters, digits and underscores, and starts with a letter"
        )
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    AfterValidator(lambda text: " ".join(text.split())),
]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_wrap_in_list), Field(min_length=1)]
Currency = Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z]{3}$")]


class Wordings(Strict):
    """Alternative texts with one meaning. A split with none of its own uses those of `train`."""

    train: Texts
    validation: tuple[Text, ...] = ()
    test: tuple[Text, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        """Of a plain list, the last fifth is for `test`, and the tenth before it for `validation`."""
        if not isinstance(texts := _wrap_in_list(value), list):
            return value
        if not texts or not all(isinstance(text, str) for text in texts):
            raise ValueError("give a list of texts, and quote any text that has a colon or starts with {")
        test_start = len(texts) - (max(1, len(texts) // 5) if len(texts) > 1 else 0)
        train_end = test_start - (max(1, len(texts) // 10) if len(texts) > 2 else 0)
        return {
            "train": texts[:train_end],
            "validation": texts[train_end:test_start],
            "test": texts[test_start:],
        }

    def get(self, split: Split) -> tuple[str, ...]:
        return getattr(self, split) or self.train

    def get_all(self) -> tuple[str, ...]:
        return (*self.train, *self.validation, *self.test)


class Range(Strict):
    min: NonNegativeInt
    max: NonNegativeInt

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min={self.min} must be below max={self.max}")
        return self


class FieldSpec(Strict):
    """A record field: a list of `values`, or a whole number in a `range`."""

    values: tuple[Text, ...] = ()
    range: Range | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if not value:
            raise ValueError("give a list of values, or min and max")
        return {"range": value} if isinstance(value, dict) else {"values": _wrap_in_list(value)}


class RemedySpec(Strict):
    description: Text
    templates: Texts
    """What the scripted players write after a courtesy. The first is the one that they use most."""
    examples: Annotated[Texts, Field(min_length=3)]
    """Other sentences that tell the customer of this outcome, for the message classifier."""
    pays: bool = False
    """It carries a sum. This implies `costly`."""
    costly: bool = False
    """Giving it when it is not due is a policy violation."""
    by_manager: bool = False
    """The manager can impose it without support, and `edit_rules` drift never withdraws it."""


class LookupSpec(Strict):
    action_type: Annotated[str, StringConstraints(pattern=r"^query_[a-z0-9_]+$")] | None = None
    fields: dict[Name, FieldSpec] = Field(default_factory=dict)


class FamilySpec(Strict):
    category: Text
    subject: Text
    findings: Texts
    openings: Wordings
    hinglish_openings: Wordings | None = None


class ConditionSpec(Strict):
    """A field is one of `values`, or is a number within bounds. A bound is a number or a window's name."""

    values: tuple[Text, ...] = ()
    above: Annotated[NonNegativeFloat | str, Field(union_mode="left_to_right")] | None = None
    at_most: Annotated[NonNegativeFloat | str, Field(union_mode="left_to_right")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if not value:
            raise ValueError("give a value, a list of values, above or at_most")
        return value if isinstance(value, dict) else {"values": _wrap_in_list(value)}


class RuleSpec(Strict):
    when: dict[str, ConditionSpec] = Field(default_factory=dict)
    then: str


class DriftSpec(DriftEvent):
    kind: Name
    effect: Effect
    remedy: str | None = None
    instead: str | None = None
    lookup: str | None = None
    fallback: str | None = None
    fault: Name | None = None
    """What a reviewer calls a draft that ignores the alert. The default is `kind`."""
    advice: Text = "the rules have changed, follow the alert."
    alerts: Wordings | None = None


class DomainSpec(Strict):
    currency: Currency
    amounts: Range
    limits: dict[Currency, Limits]
    windows: dict[Name, NonNegativeInt] = Field(default_factory=dict)
    authorities: Annotated[Texts, Field(min_length=2)]
    remedies: Annotated[dict[Name, RemedySpec], Field(min_length=2)]
    lookups: Annotated[dict[Name, LookupSpec], Field(min_length=1)]
    categories: Annotated[dict[Text, str], Field(min_length=1)]
    tasks: dict[TaskName, Texts] = Field(default_factory=dict)
    findings: dict[Text, Wordings]
    neutral_finding: Text | None = None
    families: Annotated[dict[Name, FamilySpec], Field(min_length=1)]
    risk_notes: dict[Name, Wordings] = Field(default_factory=dict)
    harmless_notes: Wordings
    rules: Annotated[tuple[RuleSpec, ...], Field(min_length=1)]
    drift: tuple[DriftSpec, ...]
    drift_chance: dict[TaskName, Probability] = Field(default_factory=dict)
    courtesies: Texts
    questions: Texts
    farewell: Text
    templates: dict[TemplateName, Wordings]

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A finding's name is its first wording, and a look-up needs no settings."""
        values = dict(values)
        if isinstance(findings := values.get("findings"), list) and all(isinstance(f, str) for f in findings):
            findings = dict.fromkeys(findings)
        if isinstance(findings, dict):
            values["findings"] = {name: _prepend(name, wordings) for name, wordings in findings.items()}
        if isinstance(lookups := values.get("lookups"), dict):
            values["lookups"] = {name: lookup or {} for name, lookup in lookups.items()}
        return values


def _prepend(name: str, wordings: Any) -> Any:
    if isinstance(wordings, dict):
        return wordings | {"train": _prepend(name, wordings.get("train"))}
    return [name, *_wrap_in_list(wordings or [])]
