"""A token's features: a pre-trained word vector, and hashed character n-grams for learned embeddings."""

import re
from functools import cache, lru_cache
from pathlib import Path
from zlib import crc32

import numpy as np
from safetensors import safe_open
from tokenizers.models import WordPiece

WORD_VECTORS_PATH = Path(__file__).with_name("word_vectors.safetensors")
BUCKET_COUNT = 12288

_SOUND_CLASSES = str.maketrans("cqwzx", "kkvjk")


def normalize_token(token: str) -> str:
    """All numbers are one token, and so are all currency signs."""
    if token[0].isdigit():
        return "0"
    return token if token[0].isalpha() or token in ",?:=%#" else "rs"


def _get_consonant_skeleton(word: str) -> str:
    """A key that a word shares with its other romanisations and with its Devanagari spelling."""
    word = re.sub(r"c(?=[ei])", "s", word.replace("ph", "f")).translate(_SOUND_CLASSES)
    return re.sub(r"(.)\1+", r"\1", word[0] + re.sub(r"[aeiouyh]", "", word[1:]))


@lru_cache(maxsize=65536)
def get_bucket_ids(word: str) -> np.ndarray:
    padded = f"<{word}>"
    ngrams = [padded[start : start + 4] for start in range(len(padded) - 3)]
    keys = [f"word {word}", f"stem {word[:5]}", f"sound {_get_consonant_skeleton(word)}", *ngrams]
    return np.array([crc32(key.encode()) % BUCKET_COUNT for key in keys])


@cache
def load_word_vectors() -> tuple[dict[str, int], WordPiece, np.ndarray]:
    with safe_open(WORD_VECTORS_PATH, "numpy") as file:
        vocabulary = {piece: index for index, piece in enumerate(file.metadata()["vocabulary"].split())}
        return vocabulary, WordPiece(vocabulary, unk_token="[UNK]"), file.get_tensor("vectors")


@lru_cache(maxsize=65536)
def get_word_vector(word: str) -> np.ndarray:
    """The unit-length sum of the vectors of the word's pieces, or zeros for a word in another script."""
    _, model, vectors = load_word_vectors()
    vector = vectors[[piece.id for piece in model.tokenize(word)]].sum(0, dtype=np.float32)
    return vector / max(float(np.linalg.norm(vector)), 1.0)
