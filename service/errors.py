"""A refusal with an HTTP status. Apart from the web layer, so that the follower can raise it too."""

from ..events.errors import MusterError


class ApiError(MusterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)  # Both in `args`, so that it survives pickling.
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message
