"""The one kind of error that users see."""


class MusterError(Exception):
    """A problem that the user can act on. The message is one line: what is wrong, where, and the fix."""


def quoted(text: str, limit: int = 80) -> str:
    """A user's text made fit for a message: in quotes, on one line, and cut short if it is long."""
    return repr(text if len(text) <= limit else text[:limit] + "...")
