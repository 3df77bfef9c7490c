"""The local page of `marl-support play`."""
