"""Errors that a command prints as one message, without a traceback."""


class UserError(Exception):
    """Bad input or a bad setting. The message says what to change."""


def describe_os_error(error: OSError) -> str:
    return f"Cannot use {error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


class CallFailed(Exception):
    """A judge or API model gave no usable reply after every retry. It is counted, never scored."""
