"""Collect trees from an environment and a team."""
