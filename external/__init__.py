"""Transition functions, one in each file, chosen by external.mode."""
