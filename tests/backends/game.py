"""A task that a tiny model learns in a few steps: say as little as you can."""


def format_prompt(item):
    return item["prompt"]


def score_brevity(*completions):
    return [-sum(len(text) for (text,) in completions) / 50]
