"""The dev stack's error."""


class StackError(Exception):
    """A part of the stack can't be installed or started, or has died. The message is for the user."""
