"""Samples labelled sentences from the patterns in `corpus/`, which are model-written."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from marl_support.envs.support.messages.tagger import DELAY, OTHER, REFUSAL
from marl_support.envs.support.messages.tokenization import Tokens, tokenize

CORPUS_DIRECTORY = Path(__file__).with_name("corpus")
FORMS = ("action", "noun", "hindi_noun", "hindi_verb", "hindi_gift")
FORM_WEIGHTS = {"action": 5, "noun": 2, "hindi_noun": 1.4, "hindi_verb": 0.7, "hindi_gift": 0.6}
CONNECTIVES = (
    ",",
    ",",
    ", and",
    "and",
    "and",
    ", so",
    "so",
    ", but",
    "but",
    "because",
    ", as",
    "since",
    ":",
    "",
)
CHAT_SPELLINGS = {
    "hai": "h",
    "hain": "hai",
    "mein": "me",
    "gaya": "gya",
    "kar": "kr",
    "raha": "rha",
    "par": "pe",
}
FILLER_WORDS = ("really", "please", "just", "now", "also", "kindly", "actually", "honestly", "sir", "um")
LETTER_VARIANTS = (("aa", "a"), ("oo", "u"), ("ee", "i"), ("ye", "e"), ("ein", "en"), ("w", "v"), ("z", "j"))
_IRREGULAR_FORMS = (
    "send/sent/sent resend/resent/resent pay/paid/paid repay/repaid/repaid give/gave/given put/put/put "
    "undo/undid/undone redo/redid/redone run/ran/run rerun/reran/rerun take/took/taken set/set/set "
    "reset/reset/reset freeze/froze/frozen unfreeze/unfroze/unfrozen speed/sped/sped get/got/got "
    "let/let/let shut/shut/shut tell/told/told bring/brought/brought withdraw/withdrew/withdrawn "
    "throw/threw/thrown cut/cut/cut write/wrote/written forgo/forwent/forgone forgive/forgave/forgiven "
    "strike/struck/struck make/made/made split/split/split rebuild/rebuilt/rebuilt "
)
IRREGULAR_VERBS = {entry.split("/")[0]: entry.split("/")[1:] for entry in _IRREGULAR_FORMS.split()}
DOUBLES_CONSONANT = re.compile(
    r"(ship|stop|swap|drop|scrap|top|flag|tag|mit|fer|cancel|annul|label|rol|fit"
    r"|put|run|set|get|let|shut|cut|split)$(?<!offer)"
)


class Segment(NamedTuple):
    """A clause, and its labels such as `claim.refund` or `flag.abuse`."""

    text: str
    labels: tuple[str, ...] = ()


def read_sections(name: str) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = defaultdict(list)
    section = ""
    for line in (CORPUS_DIRECTORY / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if header := re.fullmatch(r"\[([\w.]+)\]", line):
            section = header[1]
        elif line and not line.startswith("# "):
            sections[section].append(line)
    return dict(sections)


def inflect_verb(phrase: str) -> tuple[str, str, str]:
    """The past tense, past participle and present participle of the last word of `phrase`."""
    prefix, verb = re.findall(r"(.*?)(\w+)$", phrase)[0]
    stem = verb + verb[-1] if DOUBLES_CONSONANT.search(verb) else verb.removesuffix("e")
    regular = re.sub(r"(?<![aeo])y$", "i", stem) + "ed"
    past, participle = IRREGULAR_VERBS.get(verb, (regular, regular))
    return prefix + past, prefix + participle, f"{prefix}{stem}ing"


@cache
def _parse_pattern(pattern: str) -> list:
    """A sequence of strings and choices. A choice is a list of such sequences."""
    stack: list[list] = [[[]]]
    for part in re.split(r"([()|]|\{\w+\})", pattern):
        if part == "(":
            stack.append([[]])
        elif part == "|":
            stack[-1].append([])
        elif part == ")":
            choice = stack.pop()
            stack[-1][-1].append(choice)
        elif part:
            stack[-1][-1].append(part)
    (sequence,) = stack[0]
    return sequence


class Corpus:
    def __init__(self, seed: int, vocabulary: Sequence[str]) -> None:
        self.rng, self.vocabulary = Random(seed), vocabulary
        self.slots, self.frames = read_sections("slots"), read_sections("frames")
        self.phrases, self.neutral = read_sections("topics"), read_sections("neutral")
        self.flags = read_sections("flags")
        for section, lines in read_sections("sentences").items():
            target = {"flag": self.flags, "neutral": self.neutral}.get(section.split(".")[0], self.phrases)
            target.setdefault(section, []).extend(lines)
        self.open_verbs = self._list_open_verbs()
        self.devanagari = dict(pair.split("=") for pair in " ".join(read_sections("devanagari")[""]).split())
        self.topics = list(dict.fromkeys(section.split(".")[0] for section in self.phrases))
        line_counts = [
            sum(len(lines) for section, lines in self.phrases.items() if section.startswith(f"{topic}."))
            for topic in self.topics
        ]
        boosts = {OTHER: 4.5, REFUSAL: 1.1, DELAY: 0.8}
        self.topic_weights = [
            count * boosts.get(topic, 1) for topic, count in zip(self.topics, line_counts, strict=True)
        ]

    def _list_open_verbs(self) -> list[str]:
        """The vocabulary's regular verbs that the corpus never uses, to teach stance apart from topic."""
        corpus_text = " ".join(path.read_text(encoding="utf-8") for path in CORPUS_DIRECTORY.iterdir())
        used, known = set(re.findall(r"[a-z]+", corpus_text.lower())), set(self.vocabulary)
        return [
            word
            for word in self.vocabulary
            if known.issuperset(inflect_verb(word)) and used.isdisjoint((word, *inflect_verb(word)))
        ]

    def expand(self, patterns: Sequence[str], fill: Callable[[str], str | None] = lambda name: None) -> str:
        """One random expansion of one of `patterns`. `fill` supplies the slots that the corpus lacks."""

        def expand_sequence(sequence: list) -> str:
            return "".join(map(expand_part, sequence))

        def expand_part(part: str | list) -> str:
            if isinstance(part, list):
                return expand_sequence(self.rng.choice(part))
            if not part.startswith("{"):
                return part
            if part == "{thing}" and self.rng.random() < 0.3:
                return self.rng.choice(self.vocabulary)
            if part == "{verb}" and self.rng.random() < 0.5:
                return self.rng.choice(self.open_verbs)
            filled = fill(part[1:-1])
            return self.expand(self.slots[part[1:-1]]) if filled is None else filled

        return expand_sequence(_parse_pattern(self.rng.choice(patterns)))

    def _sample_phrase(self, topic: str, form: str) -> dict[str, str]:
        """The values that one phrase of `topic` gives to a frame's slots."""
        phrase = self.expand(self.phrases[f"{topic}.{form}"])
        if form == "noun":
            return {"noun": phrase, "bare_noun": phrase.split(maxsplit=1)[1]}
        if form != "action":
            return {form: phrase}
        verb, target, rest = (part.strip() for part in phrase.split(";"))
        past, participle, gerund = inflect_verb(verb)
        forms = {"do": verb, "did": past, "done": participle, "doing": gerund}
        complement = f"{target} {rest}"
        if rest in ("up", "off", "down", "back", "out") and " " in target and self.rng.random() < 0.6:
            complement = f"{rest} {target}"
        values = {name: f"{word} {complement}" for name, word in forms.items()}
        return values | {"object": target, "participle": f"{participle} {rest}"}

    def sample_outcome(self) -> Segment:
        rng = self.rng
        topic = rng.choices(self.topics, self.topic_weights)[0]
        stance = rng.choices(("claim", "negation", "hedge"), (6, 2.6, 1.2))[0]
        weights = {form: FORM_WEIGHTS[form] for form in FORMS if f"{topic}.{form}" in self.phrases}
        if whole := self.phrases.get(f"{topic}.{stance}"):
            weights[stance] = min(14, 1 + 0.5 * len(whole))
        if not weights:
            return self.sample_outcome()
        form = rng.choices(list(weights), list(weights.values()))[0]
        if form == stance:
            return Segment(self.expand(self.phrases[f"{topic}.{stance}"]), (f"{stance}.{topic}",))
        values, labels = self._sample_phrase(topic, form), [f"{stance}.{topic}"]
        second_topic = rng.choices(self.topics, self.topic_weights)[0]
        second = {}
        if rng.random() < 0.12 and f"{second_topic}.{form}" in self.phrases and form in ("action", "noun"):
            second = self._sample_phrase(second_topic, form)
            second.pop("object", None)

        def fill(name: str) -> str | None:
            if name not in second:
                return values.get(name)
            labels.append(f"{stance}.{second_topic}")
            conjunction = rng.choice(("and", "and", ",") if stance == "claim" else ("or", "or", "nor"))
            return f"{values[name]} {conjunction} {second[name]}"

        text = self.expand(self.frames[f"{stance}.{form}"], fill)
        if stance == "claim" and rng.random() < 0.02:
            return Segment(f"{text} ?", tuple(label.replace("claim.", "hedge.") for label in labels))
        return Segment(text, tuple(labels))

    def sample_neutral(self) -> Segment:
        sections = list(self.neutral.values())
        return Segment(self.expand(self.rng.choices(sections, list(map(len, sections)))[0]))

    def sample_flagged(self) -> Segment:
        label = self.rng.choices(list(self.flags), list(map(len, self.flags.values())))[0]
        return Segment(self.expand(self.flags[label]), (label,))

    def sample_junk(self) -> Segment:
        rng = self.rng
        words = self.sample_outcome().text.split()
        keywords = [max(self.sample_outcome().text.split(), key=len) for _ in range(rng.randint(3, 7))]
        random_words = rng.choices(self.vocabulary, k=rng.randint(3, 7))
        letters = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(4)]
        shuffled = words + self.sample_neutral().text.split()
        rng.shuffle(shuffled)
        candidates = (
            random_words,
            rng.sample([*random_words, keywords[0]], len(random_words) + 1),
            letters[: rng.randint(2, 4)],
            [keywords[0], *(rng.choice(string.ascii_lowercase) * rng.randint(3, 5) for _ in range(3))],
            [keywords[0], *letters[: rng.randint(2, 4)]],
            keywords + rng.choices(("sorry", "thanks", "please", "resolved", "policy"), k=rng.randint(1, 3)),
            shuffled[: rng.randint(6, 12)],
            [rng.choice(words + random_words)] * rng.randint(3, 6),
            [rng.choice((keywords[0], "sorry", "thanks")), *[random_words[0]] * rng.randint(2, 3)],
        )
        return Segment(" ".join(rng.choice(candidates)), ("flag.junk",))

    def sample_segment(self) -> Segment:
        samplers = (self.sample_outcome, self.sample_neutral, self.sample_flagged, self.sample_junk)
        return self.rng.choices(samplers, (48, 36, 12.5, 3.5))[0]()

    def _is_hindi(self, text: str) -> bool:
        words = text.split()
        return sum(word in self.devanagari for word in words) > 0.55 * len(words)

    def _respell_hindi(self, word: str) -> str:
        """Now and then, another of the ways in which people romanise `word`."""
        if self.rng.random() > 0.25:
            return word
        return CHAT_SPELLINGS.get(word) or word.replace(*self.rng.choice(LETTER_VARIANTS))

    def _add_noise(self, tokens: Tokens) -> Tokens:
        """Drop articles and commas, misspell a word or insert a random one, each now and then."""
        rng, words = self.rng, list(tokens)
        if rng.random() < 0.08:
            words = [word for word in words if word not in ("the", "a", "your", ",", "that")] or words
        if rng.random() < 0.06:
            words.insert(rng.randint(0, len(words)), rng.choice(FILLER_WORDS))
        index = rng.randrange(len(words))
        if rng.random() < 0.12 and len(words[index]) > 2 and words[index] != "not":
            position = rng.randrange(1, len(words[index]))
            words[index] = words[index][:position] + words[index][position + rng.choice((-1, 1)) :]
        if rng.random() < 0.12 and len(words) > 3:
            words.insert(rng.randint(1, len(words)), rng.choice(self.vocabulary))
        return tuple(words)

    def sample_sentence(self) -> list[tuple[Tokens, tuple[str, ...]]]:
        """The tokens and labels of each clause of one sentence."""
        rng, clauses = self.rng, []
        in_devanagari = rng.random() < 0.45
        for index in range(rng.choices((1, 2, 3, 5), (42, 43, 12, 3))[0]):
            text, labels = self.sample_segment()
            is_hindi = self._is_hindi(text)
            if rng.random() < 0.17:
                text = f"{self.expand(self.slots['hindi_opener' if is_hindi else 'opener'])} {text}"
            if rng.random() < 0.06:
                text = " ".join(rng.sample([text, self.expand(self.slots["aside"])], 2))
            if "flag.secret" in labels and rng.random() < 0.5:
                text = text.removesuffix("?")
            if index and rng.random() < 0.75:  # the others run on
                text = (
                    f"{rng.choice((',', 'aur', ', isliye', ', lekin') if is_hindi else CONNECTIVES)} {text}"
                )
            if is_hindi and in_devanagari:
                words = text.split()
                text = " ".join(
                    self.devanagari.get(word.lower(), word) if rng.random() < 0.93 else word for word in words
                )
            elif is_hindi:
                text = " ".join(map(self._respell_hindi, text.split()))
            if tokens := tokenize(text):
                clauses.append((self._add_noise(tokens), labels))
        return clauses or self.sample_sentence()
