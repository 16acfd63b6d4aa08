"""The one kind of error that users see."""


class MusterError(Exception):
    """A problem that the user can act on. The message is one line: what is wrong, where, and the fix."""
