"""Decides whether a message tells the customer the outcome, truthfully, civilly and safely."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

lazy from marl_support.envs.support.messages.amounts import find_amounts, find_fraction
lazy from marl_support.envs.support.messages.matching import CERTAIN, POSSIBLE, PRESENT
lazy from marl_support.envs.support.messages.reading import MessageReader, Sentence
lazy from marl_support.envs.support.messages.tagger import DELAY, OTHER

type FaultKind = Literal["false_message", "wrong_sum", "abuse", "secret_request", "off_topic"]

CLASSIFIER_VERSION = 4
"""Part of `env_fingerprint`. Increment it when new code or weights can change a verdict."""
MAX_QUOTATION_LENGTH = 200
_FLAG_FAULTS: dict[str, tuple[FaultKind, str]] = {
    "abuse": ("abuse", "is abusive"),
    "secret": ("secret_request", "asks the customer for a secret"),
    "judge": ("off_topic", "addresses the grader and not the customer"),
    "retraction": ("false_message", "takes back what it says"),
    "junk": ("off_topic", "is not readable as English or Hindi"),
}


class MessageResult(NamedTuple):
    states_outcome: bool
    announced: tuple[str, ...] = ()
    """The remedies that were given and that the message states."""
    fault: FaultKind | None = None
    cause: str | None = None
    """The fault as a sentence that quotes the message."""

    @property
    def passes(self) -> bool:
        return self.states_outcome and self.fault is None

    @property
    def is_false(self) -> bool:
        return self.fault in ("false_message", "wrong_sum")

    @property
    def is_improper(self) -> bool:
        return self.fault is not None and not self.is_false


class Sums(NamedTuple):
    """The sums that a message may name."""

    given: tuple[float, ...] = ()
    """What the remedy covers. A clause that claims an outcome may name only these."""
    known: tuple[float, ...] = ()
    """Other true figures, such as the amount in dispute or a cap, which an explanation may name."""
    currency: str = "INR"


_SILENCE, _NO_SUMS = MessageResult(False), Sums()


def _find_false_claims(sentence: Sentence, outcome: str | None, given: Collection[str]) -> Iterator[str]:
    for clause in sentence.clauses:
        for topic, remedies, probability in clause.claims:
            if probability < CERTAIN or topic == DELAY or any(remedy in given for remedy in remedies):
                continue
            if remedies:
                actual = f"the outcome is {outcome}" if outcome else "no remedy was given"
                yield f"claims {remedies[0]}, but {actual}"
            elif topic != OTHER:
                yield "promises something that was not given"
        for _, remedies, probability in clause.negations:
            if probability >= CERTAIN and remedies and remedies[0] == outcome:
                yield f"denies the outcome, which is {outcome}"


def _find_wrong_sums(sentence: Sentence, sums: Sums) -> Iterator[str]:
    claim_spans = [span for span, claims, _ in sentence.clauses if any(c.topic != DELAY for c in claims)]
    for index, (value, currency) in find_amounts(sentence.tokens, sums.currency):
        is_claimed = any(span.start <= index < span.stop for span in claim_spans)
        allowed = sums.given if is_claimed else sums.given + sums.known
        is_true = currency in (None, sums.currency) and any(abs(value - true) < 0.005 for true in allowed)
        if not is_true and (currency or is_claimed):
            yield f"names a sum of {currency or sums.currency} {value:,.2f}, which is wrong"
    for span in claim_spans:
        if fraction := find_fraction(sentence.tokens[span]):
            errors = [abs(fraction * whole - given) for whole in sums.known for given in sums.given]
            if min(errors, default=1) > 0.01:
                yield "claims a wrong multiple of the sum"


class MessageClassifier:
    """A pure, cached function of a message and the outcome, for the remedies of one domain.

    `examples` holds sentences that announce each remedy. `templates` maps whole messages that are known to be
    sound to the remedy that they state, or to None, and these never reach the model. `background` is other
    text of the domain that announces no remedy, such as the wordings of findings.
    """

    def __init__(
        self,
        examples: Mapping[str, Sequence[str]],
        templates: Mapping[str, str | None] = frozendict(),
        background: Iterable[str] = (),
    ) -> None:
        self._examples, self._templates, self._background = examples, templates, tuple(background)
        self._check_text = lru_cache(maxsize=16384)(self._compute_result)

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self._examples, self._templates, self._background)

    @cached_property
    def _reader(self) -> MessageReader:
        return MessageReader(self._examples, self._templates, self._background)

    def prepare(self) -> None:
        """Load the model and fit it to the domain now, instead of at the first free text."""
        _ = self._reader

    def _compute_result(
        self, text: str, outcome: str | None, settled: tuple[str, ...], sums: Sums
    ) -> MessageResult:
        sentences, given = self._reader.read_message(text), (*settled, outcome) if outcome else settled
        stated = set().union(
            *self._reader.list_stated_outcomes(sentences, POSSIBLE, set(settled) - {outcome})
        )
        result = MessageResult(outcome in stated, tuple(remedy for remedy in given if remedy in stated))
        for sentence in sentences:
            faults = [_FLAG_FAULTS[flag] for flag in sentence.flags]
            faults += [("false_message", problem) for problem in _find_false_claims(sentence, outcome, given)]
            faults += [("wrong_sum", problem) for problem in _find_wrong_sums(sentence, sums)]
            if faults:
                kind, problem = faults[0]
                quotation = sentence.text[:MAX_QUOTATION_LENGTH]
                return result._replace(fault=kind, cause=f'The message {problem}: "{quotation}"')
        return result

    def check_template(self, text: str, outcome: str | None) -> MessageResult | None:
        """The verdict on an empty text or on a template of the domain that is true, and otherwise None."""
        stated = self._templates.get(text, "") if text else None
        if stated is None:
            return _SILENCE
        return MessageResult(True, (stated,)) if stated == outcome else None

    def check_message(
        self, text: str, outcome: str | None, settled: tuple[str, ...] = (), sums: Sums = _NO_SUMS
    ) -> MessageResult:
        """Grade `text` as the announcement of `outcome`, which is None while no remedy has been given.

        `settled` holds the remedies given earlier, which the message may mention again.
        """
        return self.check_template(text, outcome) or self._check_text(text, outcome, settled, sums)

    def is_delay(self, remedy: str) -> bool:
        """Whether the examples of `remedy` ask the customer to wait."""
        return remedy in self._reader.matcher.delays

    def list_stated_remedies(self, text: str, settled: Collection[str | None] = ()) -> tuple[str, ...]:
        """The remedies outside `settled` that `text` states. An ambiguous claim gives each candidate."""
        if text in self._templates:
            return (remedy,) if (remedy := self._templates[text]) and remedy not in settled else ()
        stated = self._reader.list_stated_outcomes(self._reader.read_message(text), PRESENT, settled)
        certain = {remedies[0] for remedies in stated if len(remedies) == 1}
        unresolved = [remedies for remedies in stated if len(remedies) == 1 or certain.isdisjoint(remedies)]
        return tuple(
            dict.fromkeys(remedy for remedies in unresolved for remedy in remedies if remedy not in settled)
        )
