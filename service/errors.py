"""A refusal with an HTTP status. Apart from the web layer, so that the follower can raise it too."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..events.errors import MusterError


class ApiError(MusterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)  # Both in `args`, so that it survives pickling.
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


@contextmanager
def reading_field(name: str) -> Iterator[None]:
    """A value that is refused is the request's fault."""
    try:
        yield
    except MusterError as error:
        raise ApiError(400, f"`{name}`: {error}") from None
