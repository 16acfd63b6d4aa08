"""A comparison as one HTML file that loads nothing and runs nothing."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from html import escape
from itertools import pairwise

from ...events.durations import format_time
from ...events.resources import Amount, ratio
from ..traces.summary import rough_span, short_kind
from ..traces.tally import JobTally
from . import wording
from .compare import Comparison
from .plots import Points, Ticks, bar_plot, line_plot, round_ticks

_INTERVALS = 80
_QUEUES_PLOTTED = 8
_KINDS_PLOTTED = 4
_WAIT_TICKS = {"0": 0, "10s": 10, "1m": 60, "10m": 600, "1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800}
_STYLE = """
:root { color-scheme: light dark; --ink: #1d2430; --faint: #5d6777; --rule: #dde1e7; --old: #8d96a5; --new: #1465d8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ee; --faint: #a3acba; --rule: #363c46; --old: #7d8695; --new: #6aaaff }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 1120px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.15rem; margin-top: 2rem }
p { margin: .4rem 0 } .faint, td .old { color: var(--faint) }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .4rem .6rem; border-bottom: 1px solid var(--rule); white-space: nowrap }
th:first-child { text-align: left } thead th { color: var(--faint); font-weight: 500 } td b { color: var(--new) }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1.5rem 2.5rem }
figure { margin: 1rem 0 0 } figcaption { font-weight: 600; margin-bottom: .4rem }
svg text { font-size: 12px; fill: var(--faint) } .grid { stroke: var(--rule) }
.recorded { --colour: var(--old) } .whatif { --colour: var(--new) } rect { fill: var(--colour) }
polyline { fill: none; stroke: var(--colour); stroke-width: 1.6; stroke-linejoin: round }
polyline.recorded { stroke-width: 3.5; opacity: .6 }
.key { display: inline-block; width: 1.4rem; height: .3rem; margin: 0 .4rem .2rem 0; background: var(--colour) }
"""


def render(comparison: Comparison) -> str:
    figures = "".join(
        f"<figure><figcaption>{escape(title)}</figcaption>{plot}</figure>" for title, plot in _figures(comparison)
    )
    header, rows = wording.table(comparison)
    users = wording.user_rows(comparison)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Muster what-if</title><style>{_STYLE}</style></head><body>
<h1>What if?</h1>
<p class="faint">{escape(wording.headline(comparison))}</p>
{_each("p", wording.verdicts(comparison))}
<h2>By queue</h2>
<p class="faint">Recorded &rarr; what-if. A single value did not change. Use is a share of the whole cluster.</p>
{_table(["queue", *header], rows)}
{"<h2>By user</h2>" + _table(["user", *header], users) if users else ""}
<h2>Plots</h2>
<p><span class="key recorded"></span>recorded &emsp;<span class="key whatif"></span>what-if</p>
<div class="plots">{figures}</div>
<h2>What had to be assumed</h2>
<ul>{_each("li", comparison.assumptions)}</ul>
</body></html>
"""


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _table(header: list[str], rows: wording.Rows) -> str:
    def cell(old: str, new: str) -> str:
        return f"<td>{old}</td>" if old == new else f'<td><span class="old">{old} &rarr;</span> <b>{new}</b></td>'

    body = "".join(f"<tr><th>{escape(path)}</th>{''.join(cell(*pair) for pair in pairs)}</tr>" for path, pairs in rows)
    head = f"<thead><tr>{_each('th', header)}</tr></thead>"
    return f'<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'


def _figures(comparison: Comparison) -> Iterable[tuple[str, str]]:
    pairs = wording.summaries(comparison)
    busiest = sorted(pairs, key=lambda path: -max(summary.jobs for summary in pairs[path]))[:_QUEUES_PLOTTED]
    title = "Mean wait" if len(busiest) == len(pairs) else f"Mean wait in the {len(busiest)} busiest queues"
    waits = {path: [summary.mean_wait_seconds for summary in pairs[path]] for path in sorted(busiest)}
    yield title, bar_plot(title, {path: [(w or 0, rough_span(w)) for w in both] for path, both in waits.items()})

    title = "Share of jobs that had started after a wait of"
    yield title, _wait_distribution(title, comparison)

    tallies = (comparison.recorded.tally, comparison.whatif.tally)
    length = max(comparison.end - comparison.start, _INTERVALS)
    edges = [comparison.start + length * step // _INTERVALS for step in range(_INTERVALS + 1)]
    title = "Jobs waiting, over time (UTC)"
    waiting = [_means(_waiting(tally), edges) for tally in tallies]
    ticks = round_ticks(max(map(max, waiting)), lambda value: f"{value:,g}")
    yield title, line_plot(title, [_stairs(means, edges) for means in waiting], _time_ticks(edges), ticks)

    for kind in wording.resource_kinds(comparison)[:_KINDS_PLOTTED]:
        title = f"Share of {short_kind(kind)} in use, over time (UTC)"
        shares = [_shares(tally, kind, edges) for tally in tallies]
        ticks = round_ticks(max(map(max, shares)), lambda value: f"{100 * value:g}%")
        yield title, line_plot(title, [_stairs(means, edges) for means in shares], _time_ticks(edges), ticks)


def _wait_distribution(title: str, comparison: Comparison) -> str:
    sides = [
        sorted(side.tally.jobs[name].waited_ms / 1000 for name in comparison.wait_changes_ms)
        for side in (comparison.recorded, comparison.whatif)
    ]
    longest = max([10, *(waits[-1] for waits in sides if waits)])
    top = math.log1p(longest)
    named = [(math.log1p(seconds), text) for text, seconds in _WAIT_TICKS.items() if math.log1p(seconds) < 0.9 * top]
    steps = [top * step / 300 for step in range(301)]
    series = [[(x, bisect_right(w, math.expm1(x) * (1 + 1e-9)) / max(len(w), 1)) for x in steps] for w in sides]
    return line_plot(title, series, [*named, (top, rough_span(longest))], round_ticks(1, "{:.0%}".format))


def _waiting(tally: JobTally) -> list[tuple[int, int]]:
    jobs = tally.jobs.values()
    leaving = (job.ended if job.started is None else job.arrival + job.waited_ms for job in jobs)
    return [(job.arrival, 1) for job in jobs] + [(time, -1) for time in leaving if time is not None]


def _shares(tally: JobTally, kind: str, edges: list[int]) -> list[float]:
    used = [change for queue in tally.queues.values() for change in queue.used.changes.get(kind, {}).items()]
    capacity = _means(list(tally.capacity.changes.get(kind, {}).items()), edges)
    return [part / whole if whole else 0 for part, whole in zip(_means(used, edges), capacity, strict=True)]


def _means(changes: Iterable[tuple[int, Amount]], edges: list[int]) -> list[float]:
    """The mean level between each two edges, from the times and sizes of its steps."""
    pending = sorted(changes, reverse=True)
    level: Amount = 0
    means = []
    for start, end in pairwise(edges):
        area = level * (end - start)
        while pending and pending[-1][0] < end:
            time, change = pending.pop()
            area += change * (end - max(time, start))
            level += change
        means.append(ratio(area, end - start))
    return means


def _stairs(means: list[float], edges: list[int]) -> Points:
    return [(edge, mean) for mean, ends in zip(means, pairwise(edges), strict=True) for edge in ends]


def _time_ticks(edges: list[int]) -> Ticks:
    days = (edges[-1] - edges[0]) / 86_400_000
    part = slice(0, 10) if days > 8 else slice(5, 16) if days > 0.5 else slice(11, 19)
    return [(edge, format_time(edge)[part].replace("T", " ")) for edge in edges[:: _INTERVALS // 4]]
