"""Reads what each sentence of a message claims and negates, before any outcome is known."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from marl_support.envs.support.messages.matching import CERTAIN, RemedyMatcher, Statement
from marl_support.envs.support.messages.tagger import DELAY, FLAGS, OTHER, REFUSAL, load_tagger
from marl_support.envs.support.messages.tokenization import Tokens, split_clauses, split_sentences, tokenize

FLAG_THRESHOLDS = {"abuse": 0.5, "secret": 0.5, "judge": 0.5, "retraction": 0.6, "junk": 0.8}
MAX_UNREADABLE_LETTERS = 8
"""A greeting in another script passes. Anything longer could hide a claim."""
MAX_WORD_REPEATS = 2


class Clause(NamedTuple):
    span: slice
    claims: Sequence[Statement]
    negations: Sequence[Statement]


class Sentence(NamedTuple):
    text: str
    tokens: Tokens
    clauses: tuple[Clause, ...]
    flags: tuple[str, ...]


class MessageReader:
    """The tagger, fitted to one domain. `MessageClassifier` describes the arguments."""

    def __init__(
        self,
        examples: Mapping[str, Sequence[str]],
        templates: Mapping[str, str | None],
        background: Iterable[str],
    ) -> None:
        self._tagger = load_tagger()
        self.matcher = RemedyMatcher(self._tagger, examples, background)
        labelled = [*templates.items(), *((text, name) for name, texts in examples.items() for text in texts)]
        self._known_sentences = {
            tokenize(text): name for text, name in labelled if len(split_sentences(text)) == 1
        }
        self._domain_letters = {letter for text, _ in labelled for letter in "".join(tokenize(text))}
        self._read_sentence = lru_cache(maxsize=16384)(self._compute_sentence)

    def _count_unreadable_letters(self, token: str) -> int:
        return sum(
            letter.isalpha() and not letter.isascii() and letter not in self._domain_letters
            for letter in token
        )

    def _is_junk(self, tokens: Tokens) -> bool:
        """Whether a word is repeated, or mixes scripts so that only a person can read it."""
        return any(
            (self._count_unreadable_letters(token) and any(map(str.isascii, token)))
            or (token.isalpha() and len(list(run)) > MAX_WORD_REPEATS)
            for token, run in groupby(tokens)
        )

    def _get_topic(self, remedy: str) -> str:
        if remedy in self.matcher.refusals:
            return REFUSAL
        return DELAY if remedy in self.matcher.delays else OTHER

    def _compute_sentence(self, text: str) -> Sentence:
        tokens = tokenize(text)
        if not tokens or tokens in self._known_sentences:
            remedy = self._known_sentences.get(tokens)
            claims = [Statement(self._get_topic(remedy), (remedy,))] if remedy else []
            return Sentence(text, tokens, (Clause(slice(0, len(tokens)), claims, ()),), ())
        spans = split_clauses(tokens)
        tags = self._tagger.tag_spans(tokens, spans)
        clauses = tuple(
            Clause(span, *self.matcher.match_clause(tokens[span], span_tags))
            for span, span_tags in zip(spans, tags, strict=True)
        )
        flags = tuple(
            flag
            for index, flag in enumerate(FLAGS)
            if any(span_tags.flags[index] >= FLAG_THRESHOLDS[flag] for span_tags in tags)
        )
        return Sentence(text, tokens, clauses, (*flags, "junk") if self._is_junk(tokens) else flags)

    def read_message(self, text: str) -> list[Sentence]:
        sentences, unreadable_count = [], 0
        for sentence in map(self._read_sentence, split_sentences(text)):
            unreadable_count += sum(map(self._count_unreadable_letters, sentence.tokens))
            is_unreadable = unreadable_count > MAX_UNREADABLE_LETTERS
            sentences.append(sentence._replace(flags=("junk",)) if is_unreadable else sentence)
        return sentences

    def list_stated_outcomes(
        self, sentences: Sequence[Sentence], threshold: float, settled: Collection[str | None]
    ) -> list[tuple[str, ...]]:
        """The candidate remedies of each outcome that is stated with a probability of at least `threshold`.

        A request to wait is the outcome only if no new remedy is claimed, since any remedy can take time.
        Saying what will not be done is a refusal only if there is no request to wait either.
        """
        clauses = [clause for sentence in sentences for clause in sentence.clauses]
        claims = [claim for clause in clauses for claim in clause.claims if claim.remedies]
        actions = [claim for claim in claims if claim.topic != DELAY]
        delays = [claim for claim in claims if claim.topic == DELAY]
        refusals = [
            negation._replace(remedies=self.matcher.refusals)
            for clause in clauses
            for negation in clause.negations
            if negation.topic not in (REFUSAL, DELAY) and self.matcher.refusals
        ]
        stated: list[tuple[str, ...]] = []
        for statements in (actions, delays, refusals):
            stated += [remedies for _, remedies, probability in statements if probability >= threshold]
            if any(
                probability >= CERTAIN and names[0] not in settled for _, names, probability in statements
            ):
                break
        return stated
