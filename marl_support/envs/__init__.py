"""The Environment protocol and the built-in tasks."""
