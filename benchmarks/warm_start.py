"""Print the CPU seconds of a supervised step, forward and backward: python benchmarks/warm_start.py

The prompts are random words after a common header, in the proportions of the default run's warm start.
"""

import argparse
import time

import torch
import workload

from marl_support.cli.allocator import keep_freed_memory
from marl_support.engine import loading, scoring
from marl_support.engine.backbone import Backbone
from marl_support.engine.sampling import Completion
from marl_support.engine.settings import LoraSettings, ModelSettings
from marl_support.engine.tokenization import Tokenization

HEADER_TOKENS, COMPLETION_TOKENS, REPEATS = 40, 12, 3


def make_completions(count: int, prompt_tokens: int) -> list[Completion]:
    encode, header = workload.load_tokenizer().encode, workload.make_text(HEADER_TOKENS)
    completions = []
    for _ in range(count):
        prompt, tokens = (
            encode(header + workload.make_text(prompt_tokens)),
            encode(workload.make_text(COMPLETION_TOKENS)),
        )
        completions.append(
            Completion(prompt, tokens, [*range(len(tokens))], [None] * len(tokens), [0.0] * len(tokens))
        )
    return completions


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=workload.MODEL)
    parser.add_argument("--examples", type=int, default=10)
    parser.add_argument("--prompt-tokens", type=int, default=120)
    parser.add_argument("--lora-layers", type=int)
    options = parser.parse_args()
    keep_freed_memory()
    base = loading.load_base(ModelSettings(name=options.model), torch.device("cpu"))
    backbone, tokenization = Backbone(base, 1024), Tokenization(workload.load_tokenizer(), base, False)
    backbone.add_adapter("role", LoraSettings(layers=options.lora_layers))
    durations = []
    for _ in range(REPEATS):
        completions = make_completions(options.examples, options.prompt_tokens)
        start = time.process_time()
        scoring.backward(backbone, tokenization, "role", completions, lambda scored: -scored.log_prob)
        durations.append(time.process_time() - start)
    print(f"{min(durations):.2f} s of CPU time on {torch.get_num_threads()} threads, the best of {REPEATS}")
