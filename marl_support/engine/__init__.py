"""Tokens and tensors: the trie, attention, sampling and scoring."""
