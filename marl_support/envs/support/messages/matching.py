"""Matches the tagger's topics, and a clause's own words, to the remedies of one domain."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from marl_support.envs.support.messages.features import get_word_vector
from marl_support.envs.support.messages.tagger import DELAY, OTHER, REFUSAL, Tagger, Tags
from marl_support.envs.support.messages.tokenization import Tokens, build_word_set, split_clauses, tokenize

_STOP_WORDS = build_word_set(
    "i we you your yours our it its is are am was were be been being has have had will would shall the a "
    "an this that to for of on in at and so now s as with just also sorry thanks thank please rs hai hain "
    "kar diya di diye gaya gayi ho humne maine hamane mainne aapka aapki aapke apaka apaki ka ki ke"
)
RIDGE_PENALTY = 0.3
POSSIBLE, PRESENT, CERTAIN = 0.25, 0.5, 0.7
"""A statement can tell the true outcome from the first probability, name a remedy for an action that has none
from the second, and make a message false from the third."""
MIN_AFFINITY, AFFINITY_MARGIN = 0.3, 0.2
"""A remedy fits a claim if its affinity reaches the minimum and is within the margin of the best."""
MIN_SIMILARITY, STRONG_SIMILARITY = 0.25, 0.5


class Statement(NamedTuple):
    """One outcome that a clause claims or negates."""

    topic: str
    remedies: tuple[str, ...]
    """The domain's remedies that it could mean, best first. It is empty if the domain has none."""
    probability: float = 1.0


def _normalize(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-6)


def _get_content_words(tokens: Iterable[str]) -> list[str]:
    return [token for token in tokens if token[0].isalpha() and token not in _STOP_WORDS]


class ExampleSimilarity:
    """Kernel ridge regression from a clause's words to each remedy: near 1 for its examples, 0 for others."""

    def __init__(self, examples: Sequence[Sequence[Tokens]], background: Sequence[Tokens]) -> None:
        rows = [tokens for group in (*examples, background) for tokens in group]
        counts = Counter(stem for row in rows for stem in {word[:5] for word in _get_content_words(row)})
        self._stem_ids = {stem: index for index, stem in enumerate(sorted(counts))}
        self._idf = {stem: float(np.log(len(rows) / (count + 2))) for stem, count in counts.items()}
        self._unseen_idf = float(np.log(len(rows) / 3))
        inputs = np.stack([self._embed(row) for row in rows])
        labels = np.repeat(np.arange(len(examples) + 1), [*map(len, examples), len(background)])
        targets = np.eye(len(examples) + 1)[labels, :-1]
        self._weights = inputs.T @ np.linalg.solve(
            inputs @ inputs.T + RIDGE_PENALTY * np.eye(len(rows)), targets
        )

    def _embed(self, tokens: Tokens) -> np.ndarray:
        meaning, stems = np.zeros_like(get_word_vector("a")), np.zeros(len(self._stem_ids) + 1)
        for word in _get_content_words(tokens):
            weight = self._idf.get(word[:5], self._unseen_idf)
            meaning = meaning + weight * get_word_vector(word)
            index = self._stem_ids.get(word[:5], -1)
            stems[index] = np.hypot(stems[index], weight if index >= 0 else weight / 2)
        return np.concatenate([_normalize(meaning), _normalize(stems)]) / np.sqrt(2)

    def compute_scores(self, tokens: Tokens) -> np.ndarray:
        return self._embed(tokens) @ self._weights


class RemedyMatcher:
    """Learns what each remedy means from the tagger's reading of its examples, and from their words."""

    def __init__(
        self, tagger: Tagger, examples: Mapping[str, Sequence[str]], background: Iterable[str]
    ) -> None:
        self._topics, self._remedies = tagger.topics, tuple(examples)
        tokenized = [[tokens for text in texts if (tokens := tokenize(text))] for texts in examples.values()]
        neutral = [tokenize(text) for text in (*tagger.neutral_clauses, *background)]
        self._similarity = ExampleSimilarity(tokenized, neutral)
        claims = [np.stack([self._read_example(tagger, tokens) for tokens in group]) for group in tokenized]
        self._profiles = np.stack([group.mean(0) for group in claims])
        """For each remedy and topic, the fraction of the remedy's examples that claim the topic."""
        self._profiles[:, self._topics.index(OTHER)] = 0
        self._is_familiar = self._profiles.max(1) >= 0.7
        self.refusals, self.delays = (
            tuple(
                name for name, profile in zip(examples, self._profiles, strict=True) if profile[index] >= 0.5
            )
            for index in map(self._topics.index, (REFUSAL, DELAY))
        )

    def _read_example(self, tagger: Tagger, tokens: Tokens) -> np.ndarray:
        spans = tagger.tag_spans(tokens, split_clauses(tokens))
        claim = np.max([tags.claim for tags in spans], 0)
        if claim.max() < PRESENT:  # an example that only negates something is a refusal
            refusal = self._topics.index(REFUSAL)
            claim[refusal] = max(claim[refusal], *(tags.negation.max() for tags in spans))
        return claim

    def _select_remedies(self, affinities: np.ndarray, minimum: float | np.ndarray) -> tuple[str, ...]:
        fits = (affinities >= minimum) & (affinities >= affinities.max() - AFFINITY_MARGIN)
        return tuple(self._remedies[index] for index in np.argsort(-affinities, kind="stable") if fits[index])

    def _list_statements(
        self, by_topic: np.ndarray, overall: float, similarity: np.ndarray
    ) -> list[Statement]:
        """The statements of one stance, from its probability `by_topic` and `overall`."""
        statements = [
            Statement(topic, self._select_remedies(profile + similarity, MIN_AFFINITY), float(probability))
            for topic, probability, profile in zip(self._topics, by_topic, self._profiles.T, strict=True)
            if topic != OTHER and probability >= max(POSSIBLE, min(PRESENT, by_topic.max()))
        ]
        if overall >= POSSIBLE and all(statement.probability < PRESENT for statement in statements):
            minimum = np.where(self._is_familiar, STRONG_SIMILARITY, MIN_SIMILARITY)
            statements.append(Statement(OTHER, self._select_remedies(similarity, minimum), overall))
        return statements

    def match_clause(self, tokens: Tokens, tags: Tags) -> tuple[list[Statement], list[Statement]]:
        """What the clause claims, and what it negates."""
        similarity = self._similarity.compute_scores(tokens)
        # A stance is at least as likely as it is for any one topic.
        by_stance = (tags.claim, tags.negation, tags.hedge)
        claim, negation, hedge = map(float, np.maximum(tags.stances, np.max(by_stance, 1)))
        claims, negations = [], []
        if claim >= min(PRESENT, max(negation, hedge)):
            claims = self._list_statements(tags.claim, claim if claim > negation else 0.0, similarity)
        if negation >= min(PRESENT, max(claim, hedge)):
            negations = self._list_statements(tags.negation, negation, similarity)
        if not claims and max(negation, hedge) < POSSIBLE:
            # The tagger can miss a claim of a remedy unlike any that it knows.
            minimum = np.where(self._is_familiar, np.inf, STRONG_SIMILARITY)
            if unfamiliar := self._select_remedies(similarity, minimum):
                claims = [Statement(OTHER, unfamiliar, PRESENT)]
        return claims, negations
