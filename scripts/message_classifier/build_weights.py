"""Rebuild the message classifier's weights: python -m scripts.message_classifier.build_weights

The word vectors are compressed from a Hub model. The tagger is trained on sentences sampled from `corpus/`.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from torch import nn

from marl_support.envs.support.messages import features
from marl_support.envs.support.messages.tagger import FLAGS, STANCES, TAGGER_PATH
from scripts.message_classifier.corpus import Corpus

SOURCE_MODEL, SOURCE_REVISION = "minishlab/potion-base-8M", "bf8b056651a2c21b8d2565580b8569da283cab23"
VECTOR_SIZE, BUCKET_SIZE, HIDDEN_SIZE = 112, 32, 112
BATCH_SIZE, LEARNING_RATE = 64, 6e-3
NEUTRAL_CLAUSE_COUNT = 400
COMMON_WORD_COUNT = 500
"""The most frequent words carry grammar, so they are not used as random filler."""


def build_word_vectors() -> None:
    """Keep the source model's Latin word pieces, reduced by PCA and quantised to int8."""
    weights, tokenizer = (
        hf_hub_download(SOURCE_MODEL, name, revision=SOURCE_REVISION)
        for name in ("model.safetensors", "tokenizer.json")
    )
    vocabulary = json.loads(Path(tokenizer).read_text(encoding="utf-8"))["model"]["vocab"]
    pieces = [piece for piece in vocabulary if piece.isascii() and piece.removeprefix("##").isalpha()]
    vectors = load_file(weights)["embeddings"][[vocabulary[piece] for piece in pieces]].astype(np.float64)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors.mean(0)
    vectors = vectors @ np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -VECTOR_SIZE:]
    # Few levels compress well in a wheel, and cost no accuracy.
    quantized = np.round(4 * vectors / vectors.std()).clip(-127, 127).astype(np.int8)
    save_file(
        {"vectors": np.vstack([np.zeros((1, VECTOR_SIZE), np.int8), quantized])},
        features.WORD_VECTORS_PATH,
        {"vocabulary": " ".join(["[UNK]", *pieces])},
    )


class Batch(NamedTuple):
    """Sentences of one length, so that none needs padding."""

    word_vectors: torch.Tensor
    bucket_ids: torch.Tensor
    bucket_offsets: torch.Tensor
    clause_ids: torch.Tensor
    targets: torch.Tensor


def build_batches(corpus: Corpus, sentence_count: int) -> list[list]:
    """Sampled sentences, grouped by token count."""
    by_length: dict[int, list] = {}
    for _ in range(sentence_count):
        clauses = corpus.sample_sentence()
        by_length.setdefault(sum(len(tokens) for tokens, _ in clauses), []).append(clauses)
    return [
        sentences[start : start + BATCH_SIZE]
        for sentences in by_length.values()
        for start in range(0, len(sentences) - BATCH_SIZE // 4, BATCH_SIZE)
    ]


def encode_batch(sentences: Sequence[list], output_ids: dict[str, int]) -> Batch:
    clauses = [clause for sentence in sentences for clause in sentence]
    words = [features.normalize_token(token) for tokens, _ in clauses for token in tokens]
    buckets = [features.get_bucket_ids(word) for word in words]
    targets = np.zeros((len(clauses), len(output_ids)), np.float32)
    for index, (_, labels) in enumerate(clauses):
        stances = [label.split(".")[0] for label in labels if not label.startswith("flag.")]
        targets[index, [output_ids[name] for name in (*labels, *stances)]] = 1
    vectors = np.stack([features.get_word_vector(word) for word in words])
    return Batch(
        torch.from_numpy(vectors).view(len(sentences), -1, VECTOR_SIZE),
        torch.from_numpy(np.concatenate(buckets)),
        torch.from_numpy(np.cumsum([0, *map(len, buckets[:-1])])),
        torch.from_numpy(np.repeat(np.arange(len(clauses)), [len(tokens) for tokens, _ in clauses])),
        torch.from_numpy(targets),
    )


class Network(nn.Module):
    """One member of the ensemble. An output's weights are its stance's, plus its topic's, plus its own."""

    INPUT_SCALE = 5.0

    def __init__(self, topic_count: int) -> None:
        super().__init__()
        self.buckets = nn.EmbeddingBag(features.BUCKET_COUNT, BUCKET_SIZE, mode="mean")
        nn.init.zeros_(self.buckets.weight)  # so that an n-gram that training never shows adds nothing
        self.lstm = nn.LSTM(VECTOR_SIZE + BUCKET_SIZE, HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * HIDDEN_SIZE, len(STANCES) * (topic_count + 1) + len(FLAGS))
        nn.init.constant_(self.output.bias, -4.0)
        self.stance_weights = nn.Parameter(torch.zeros(len(STANCES), 1, 2 * HIDDEN_SIZE))
        self.topic_weights = nn.Parameter(torch.zeros(1, topic_count, 2 * HIDDEN_SIZE))

    def get_output_weights(self) -> torch.Tensor:
        shared = (self.stance_weights + self.topic_weights).flatten(0, 1)
        return self.output.weight + nn.functional.pad(shared, (0, 0, 0, len(STANCES) + len(FLAGS)))

    def forward(self, batch: Batch) -> torch.Tensor:
        """Each clause's logits: the maximum over its tokens."""
        shape = batch.word_vectors.shape[:2]
        learned = self.buckets(batch.bucket_ids, batch.bucket_offsets).view(*shape, -1)
        fixed = batch.word_vectors
        if self.training:
            # Without a word's n-grams the network must use its vector, which carries over to synonyms.
            learned = learned * (torch.rand(*shape, 1) > 0.12)
            fixed = fixed + 0.045 * torch.randn_like(fixed)
        states, _ = self.lstm(self.INPUT_SCALE * torch.cat([fixed, learned], -1))
        logits = nn.functional.linear(states.flatten(0, 1), self.get_output_weights(), self.output.bias)
        index = batch.clause_ids[:, None].expand_as(logits)
        return torch.zeros_like(batch.targets).scatter_reduce(0, index, logits, "amax", include_self=False)

    @torch.no_grad()
    def export_weights(self) -> dict[str, np.ndarray]:
        """The tensors in the layout that `Tagger` reads."""

        def stack_directions(name: str) -> torch.Tensor:
            return torch.stack([getattr(self.lstm, f"{name}_l0{suffix}") for suffix in ("", "_reverse")])

        tensors = {
            "buckets": self.buckets.weight,
            "input": self.INPUT_SCALE * stack_directions("weight_ih").mT,
            "recurrent": stack_directions("weight_hh").mT,
            "bias": (stack_directions("bias_ih") + stack_directions("bias_hh"))[:, None],
            "output": self.get_output_weights().T,
            "output_bias": self.output.bias[None],
        }
        return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def create_corpus(seed: int) -> Corpus:
    pieces = list(features.load_word_vectors()[0])
    return Corpus(seed, [piece for piece in pieces[COMMON_WORD_COUNT:] if piece.isalpha() and len(piece) > 3])


def train_member(seed: int, sentence_count: int) -> Network:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    corpus = create_corpus(seed)
    outputs = [f"{stance}.{topic}" for stance in STANCES for topic in corpus.topics]
    output_ids = {
        name: index for index, name in enumerate([*outputs, *STANCES, *(f"flag.{flag}" for flag in FLAGS)])
    }
    batches = build_batches(corpus, sentence_count)
    corpus.rng.shuffle(batches)
    network = Network(len(corpus.topics))
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, len(batches), pct_start=0.1)
    losses = []
    for sentences in batches:
        batch = encode_batch(sentences, output_ids)
        loss = nn.functional.binary_cross_entropy_with_logits(network(batch), batch.targets, reduction="sum")
        optimizer.zero_grad()
        (loss / len(batch.targets)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item() / len(batch.targets))
    print(
        f"seed {seed}: final loss {np.mean(losses[-100:]):.3f}, {time.process_time():.0f} CPU s", flush=True
    )
    return network


def save_tagger(networks: Sequence[Network], path: Path) -> None:
    members = [network.export_weights() for network in networks]
    tensors = {name: np.stack([member[name] for member in members]) for name in members[0]}
    scales = {name: float(np.abs(tensor).max()) / 127 for name, tensor in tensors.items()}
    corpus = create_corpus(0)
    metadata = {
        "scales": scales,
        "topics": corpus.topics,
        "neutral_clauses": [
            " ".join(corpus.sample_neutral().text.split()) for _ in range(NEUTRAL_CLAUSE_COUNT)
        ],
    }
    quantized = {
        name: np.round(tensor / scales[name]).astype(np.int8, order="C") for name, tensor in tensors.items()
    }
    save_file(quantized, path, {"tagger": json.dumps(metadata)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=1, help="networks in the ensemble")
    parser.add_argument("--sentences", type=int, default=260_000, help="training sentences for each network")
    parser.add_argument("--output", type=Path, default=TAGGER_PATH, help="where to write the tagger")
    parser.add_argument("--word-vectors", action="store_true", help="first rebuild the word vectors")
    arguments = parser.parse_args()
    if arguments.word_vectors:
        build_word_vectors()
    networks = []
    for seed in range(arguments.members):
        networks.append(train_member(seed, arguments.sentences))
        save_tagger(networks, arguments.output)


if __name__ == "__main__":
    main()
