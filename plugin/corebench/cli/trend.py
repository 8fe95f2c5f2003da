"""The command `trend`: its chart, its plot, and its rows for other programs."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from corebench import Failure, figure
from corebench.cli import options
from corebench.machine.setup import NOTHING_KNOWN, Setup
from corebench.machine.sysfs import HOST
from corebench.state.changes import Change
from corebench.state.status import read_state
from corebench.state.trend import DAY_S, Point
from corebench.text import WIDTH, count, date, plain, signed_percent, wrapped, write_csv

ROWS = 11
MIN_RANGE = 0.1  # of the score, so that a steady node does not look restless
PLOTTED_CHANGES = 8


def trend_options(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)
    figure.add_option(parser, "the scores over time")
    options.add_formats(parser, csv="print one row for each point")


def trend_command(arguments: argparse.Namespace) -> int:
    """Show this node's CoreBenchScore over time. List each lasting change in its speed,
    with the date, the size, and what changed with it, such as the kernel or the
    microcode. Each method of measuring has its own chart, as their scores do not compare."""
    figure.check_path(arguments.plot)
    state = read_state(HOST, options.state_dir(arguments))
    points, changes = state.points, state.loaded.history.trend.changes
    if state.loaded.problem and not points:
        raise Failure(state.loaded.problem)
    by_method: dict[str, list[Point]] = {}
    for point in points:
        by_method.setdefault(point.setup.method, []).append(point)
    if arguments.plot:
        _plot(by_method, changes, arguments.plot)
    if arguments.json:
        listed = [{"time": c.time, "change": c.size, "reason": c.reason, "method": c.method} for c in changes]
        print(json.dumps({"points": list(map(_row, points)), "changes": listed}))
    elif arguments.csv:
        rows = ({**_row(point), "date": _iso(point.time)} for point in points)
        write_csv(["time", "date", "score", "rounds", *Setup._fields], rows)
    else:
        _show(by_method, changes)
    return 0


def _row(point: Point) -> dict[str, object]:
    setup = {name: value or None for name, value in point.setup._asdict().items()}
    return {"time": point.time, "score": point.score, "rounds": point.rounds, **setup}


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _show(by_method: Mapping[str, Sequence[Point]], changes: Sequence[Change]) -> None:
    if not by_method:
        print("This node has no score yet. `condor_corebench status` says what the daemon is waiting for.")
        return
    for method, points in by_method.items():
        rounds = count(sum(point.rounds for point in points), "round")
        print(f"CoreBenchScore by method {plain(method, 20)}: {rounds}, latest {points[-1].score:.1f}")
        print(chart(points, [each.time for each in changes if each.method == method]), end="\n\n")
    if len(by_method) > 1:
        print("Scores of different methods do not compare.")
    print("Lasting changes in speed (^):" if changes else "No lasting change in speed has been found.")
    for change in changes:
        known = "nothing that we know of changed with it" if change.reason == NOTHING_KNOWN else change.reason
        print(wrapped(known, f"  {date(change.time, with_time=True)}  {signed_percent(change.size):>7}  "))


def chart(points: Sequence[Point], marks: Sequence[int]) -> str:
    """Each column spans the lowest to the highest score of its time."""
    low, high = _range(points)
    first, last = min(point.time for point in points), max(point.time for point in points)
    labels = [f"{low + (high - low) * row / (ROWS - 1):.1f}" if row % 2 == 0 else "" for row in range(ROWS)]
    margin = max(map(len, labels))
    width = WIDTH - margin - 2

    def column(time: int) -> int:
        return round((width - 1) * (time - first) / (last - first)) if last > first else 0

    reached: dict[int, list[int]] = {}
    for point in points:
        reached.setdefault(column(point.time), []).append(
            round((ROWS - 1) * (point.score - low) / (high - low))
        )
    filled = {(at, row) for at, rows in reached.items() for row in range(min(rows), max(rows) + 1)}
    lines = [
        f"{labels[row]:>{margin}} |" + "".join("*" if (at, row) in filled else " " for at in range(width))
        for row in reversed(range(ROWS))
    ]
    marked = set(map(column, marks))
    lines.append(f"{'':{margin}} +" + "".join("^" if at in marked else "-" for at in range(width)))
    start, middle, end = (date(at, last - first < 10 * DAY_S) for at in (first, (first + last) / 2, last))
    dates = start if start == end else start + middle.center(width - len(start) - len(end)) + end
    return "\n".join(line.rstrip() for line in [*lines, f"{'':{margin}}  {dates}"])


def _range(points: Sequence[Point]) -> tuple[float, float]:
    low, high = min(point.score for point in points), max(point.score for point in points)
    extra = max(0.0, MIN_RANGE * high - (high - low)) / 2
    return low - extra, high + extra


def _plot(by_method: Mapping[str, Sequence[Point]], changes: Sequence[Change], path: Path) -> None:
    if not by_method:
        raise Failure("there is nothing to draw: this node has no score yet")
    with figure.saved_as(path, height=1 + 3.5 * len(by_method)) as drawing:
        from matplotlib import dates

        def day(seconds: float) -> float:
            return float(dates.date2num(datetime.fromtimestamp(seconds)))  # type: ignore[no-untyped-call]

        for place, (method, points) in enumerate(by_method.items(), 1):
            axes, days = drawing.add_subplot(len(by_method), 1, place), [day(each.time) for each in points]
            axes.plot(days, [each.score for each in points], marker=".", markersize=4, linewidth=1)
            own = [each for each in changes if each.method == method]
            named = sorted(own, key=lambda each: -abs(each.size))[:PLOTTED_CHANGES]
            for each in own:
                text = f"{date(each.time)}  {signed_percent(each.size)}  {figure.label(each.reason, 90)}"
                look = (
                    {"color": f"C{named.index(each) + 1}", "label": text}
                    if each in named
                    else {"color": "0.8"}
                )
                axes.axvline(day(each.time), linestyle="--", linewidth=1, **look)  # type: ignore[arg-type]
            if own:
                axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(0, -0.12))
            low, high = _range(points)
            axes.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
            room = max((max(days) - min(days)) / 50, 1 / 48)
            axes.set_xlim(min(days) - room, max(days) + room)
            locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
            axes.set_title(f"Method {figure.label(method, 20)}", loc="left")
            axes.set_ylabel("CoreBenchScore")
