"""The training loop and its algorithms."""
