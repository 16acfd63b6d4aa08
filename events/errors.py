"""The one kind of error that users see."""


class MusterError(Exception):
    """A problem that the user can act on. The message is one line: what is wrong, where, and the fix."""


def quoted(text: str, limit: int = 80) -> str:
    """A user's text made fit for a message: in quotes, on one line, and cut short if it is long."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
