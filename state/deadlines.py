"""Moments that may never come."""


def earliest(*moments: int | None) -> int | None:
    """None stands for never."""
    first = None
    for moment in moments:
        if moment is not None and (first is None or moment < first):
            first = moment
    return first
