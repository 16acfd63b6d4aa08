"""Small SVG plots, each of a recorded and a played series. Colours and fonts come from the page's style sheet."""

import math
from collections.abc import Callable, Sequence
from html import escape

Points = Sequence[tuple[float, float]]
Ticks = Sequence[tuple[float, str]]

SERIES = ("recorded", "whatif")

_WIDTH, _HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 40, 12, 28
_BAR, _BAR_GROUP = 13, 54


def line_plot(label: str, series: Sequence[Points], x_ticks: Ticks, y_ticks: Ticks) -> str:
    """Each axis runs from its first tick to its last."""
    x_of = _scale(x_ticks, _LEFT, _WIDTH - _RIGHT)
    y_of = _scale(y_ticks, _HEIGHT - _BOTTOM, _TOP)
    parts = []
    for value, text in y_ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y_of(value):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y_of(value) + 4, text, "end"))
    for value, text in x_ticks:
        parts.append(f'<path class="grid" d="M{x_of(value):.1f} {_HEIGHT - _BOTTOM}v5"/>')
        parts.append(_text(x_of(value), _HEIGHT - 8, text, "middle"))
    for name, points in zip(SERIES, series, strict=True):
        path = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in points)
        parts.append(f'<polyline class="{name}" points="{path}"/>')
    return _svg(label, _HEIGHT, parts)


def bar_plot(label: str, groups: dict[str, Sequence[tuple[float, str]]]) -> str:
    """For each name, a recorded and a played value with its text."""
    longest = max((value for bars in groups.values() for value, _ in bars), default=0) or 1
    parts = []
    for row, (name, bars) in enumerate(groups.items()):
        top = row * _BAR_GROUP
        parts.append(_text(0, top + 13, name, "start"))
        for index, (series, (value, text)) in enumerate(zip(SERIES, bars, strict=True)):
            y, length = top + 19 + index * (_BAR + 2), max(value / longest * (_WIDTH - 80), 1)
            parts.append(f'<rect class="{series}" y="{y}" width="{length:.1f}" height="{_BAR}"/>')
            parts.append(_text(length + 6, y + _BAR - 2, text, "start"))
    return _svg(label, len(groups) * _BAR_GROUP, parts)


def round_ticks(most: float, show: Callable[[float], str]) -> Ticks:
    """From zero to at least `most`, in steps of 1, 2 or 5 times a power of ten."""
    most = most or 1
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= most)
    return [(step * index, show(step * index)) for index in range(math.ceil(round(most / step, 6)) + 1)]


def _scale(ticks: Ticks, low: float, high: float) -> Callable[[float], float]:
    first, span = ticks[0][0], (ticks[-1][0] - ticks[0][0]) or 1
    return lambda value: low + (high - low) * (value - first) / span


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(label: str, height: int, parts: list[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(label)}">{"".join(parts)}</svg>'
