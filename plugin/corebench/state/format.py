"""The state file's JSON, described in docs/architecture.md. Every number is checked on the way in."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from typing import Any

from corebench.machine.setup import Setup
from corebench.machine.sysfs import MAX_CPU
from corebench.measure.results import MAX_RATIO, Mode, Origin, Result, Sample, Stamp
from corebench.measure.score import Speed
from corebench.state.changes import Change, Hour, Reading
from corebench.state.comparison import FULL
from corebench.state.failures import Streak
from corebench.state.health import Evidence, Health, Memory
from corebench.state.history import History
from corebench.state.trend import TIERS, Point, Trend
from corebench.text import MAX_TIME

FORMAT = 4
MAX_BYTES = 16 << 20  # 8192 CPUs need about 6 MiB for each method
MAX_COUNT = 1 << 53


class Damaged(Exception):
    pass


class TooNew(Exception):
    pass


@dataclass(frozen=True)
class State:
    hardware: str
    method: str
    history: History


def encode(state: State) -> bytes:
    header = {"format": FORMAT, "hardware": state.hardware, "method": state.method}
    earlier = {method: _written(history) for method, history in state.history.earlier.items()}
    document = {**header, **_written(state.history), "trend": _written_trend(state.history.trend)}
    return json.dumps({**document, "earlier": earlier}, separators=(",", ":")).encode() + b"\n"


def _written_trend(trend: Trend) -> dict[str, object]:
    """Setups are listed once, each by what differs from the one before, and referred to by their place."""
    setups = list(
        dict.fromkeys([*(each.setup for each in trend.points), *(each.setup for each in trend.hours)])
    )
    place = {setup: index for index, setup in enumerate(setups)}
    return {
        "setups": [
            {name: new for name, old, new in zip(Setup._fields, before, setup) if new != old}
            for before, setup in zip([Setup(), *setups], setups)
        ],
        "tiers": [[(*point[:-1], place[point.setup]) for point in tier] for tier in trend.tiers],
        "hours": [(hour.time, place[hour.setup], hour.readings) for hour in trend.hours],
        "changes": trend.changes,
    }


def _written(history: History) -> dict[str, object]:
    results = [
        {
            "mode": result.mode,
            **vars(result.stamp),
            "occupancy": result.occupancy,
            "software": result.software,
            "samples": {cpu: [*each.speed, each.spread] for cpu, each in result.samples.items()},
            **({"missing": result.missing} if result.missing else {}),
            **({"memory_mbps": result.memory_mbps} if result.memory_mbps else {}),
        }
        for result in history.results
    ]
    failures = {subject: vars(streak) for subject, streak in history.failures.items()}
    return {
        "changed": history.changed,
        "results": results,
        "health": asdict(history.health),
        "failures": failures,
    }


def decode(data: bytes) -> State:
    if len(data) > MAX_BYTES:
        raise Damaged(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(data)
        if (version := _whole(document["format"], 1, MAX_COUNT)) > FORMAT:
            raise TooNew(f"it has format {version}, and this release reads format {FORMAT}")
        if version < 3:
            _migrate(document)
        trend = _trend(document["trend"]) if version > 3 else Trend()
        earlier = {method: _history(entry) for method, entry in document["earlier"].items()}
        history = replace(_history(document), trend=trend, earlier=earlier)
        return State(str(document["hardware"]), str(document["method"]), history)
    except KeyError as error:
        raise Damaged(f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Damaged(f"{error!s:.200}") from None


def _migrate(document: Any) -> None:
    """Format 1 held one method. Format 2 had a sixth number in each sample, which health went by."""
    for history in (document, *document.setdefault("earlier", {}).values()):
        history.setdefault("failures", {})
        history["health"].update(crashes={}, memory=asdict(Memory()))
        for entry in history["results"]:
            entry["samples"] = {cpu: numbers[:5] for cpu, numbers in entry["samples"].items()}


def _history(entry: Any) -> History:
    return History(
        tuple(map(_result, entry["results"])),
        {kind: _whole(number, 0, MAX_COUNT) for kind, number in entry["changed"].items()},
        _health(entry["health"]),
        {subject: _streak(each) for subject, each in entry["failures"].items()},
    )


def _trend(entry: Any) -> Trend:
    setups, setup = {}, Setup()
    for place, differences in enumerate(entry["setups"]):
        setups[place] = setup = setup._replace(**{name: str(value) for name, value in differences.items()})

    def point(time: Any, score: Any, rounds: Any, place: Any) -> Point:
        return Point(_whole(time, 0, MAX_TIME), _score(score), _whole(rounds, 1, MAX_COUNT), setups[place])

    def reading(series: Any, level: Any, score: Any, results: Any) -> Reading:
        return Reading(
            sys.intern(series), _real(level, 0, FULL), _score(score), _whole(results, 1, MAX_COUNT)
        )

    if len(entry["tiers"]) != len(TIERS):
        raise ValueError(f"the trend does not have {len(TIERS)} tiers")
    return Trend(
        tuple(tuple(starmap(point, tier)) for tier in entry["tiers"]),
        tuple(
            Hour(_whole(time, 0, MAX_TIME), setups[place], tuple(starmap(reading, readings)))
            for time, place, readings in entry["hours"]
        ),
        tuple(
            Change(_whole(time, 0, MAX_TIME), _real(size, -1, MAX_COUNT), str(reason), str(method))
            for time, size, reason, method in entry["changes"]
        ),
    )


def _streak(entry: Any) -> Streak:
    count, since = (_whole(entry[key], 0, MAX_COUNT) for key in ("count", "since"))
    return Streak(count, since, entry["failed"] is True, str(entry["detail"]))


def _result(entry: Any) -> Result:
    samples = {
        _cpu(cpu): Sample(Speed(*map(_ratio, speed)), _real(spread, 0, 1))
        for cpu, (*speed, spread) in entry["samples"].items()
    }
    if not samples:
        raise ValueError("a result has no samples")
    stamp = Stamp(
        _whole(entry["round"], 0, MAX_COUNT), _whole(entry["time"], 0, MAX_TIME), Origin(entry["origin"])
    )
    missing, mbps = tuple(map(_cpu, entry.get("missing", ()))), entry.get("memory_mbps")
    occupancy, software = _real(entry["occupancy"], 0, 1), str(entry["software"])
    return Result(
        Mode(entry["mode"]),
        stamp,
        occupancy,
        software,
        samples,
        missing,
        None if mbps is None else _mbps(mbps),
    )


def _health(entry: Any) -> Health:
    def evidence(each: Any) -> Evidence:
        ratios = tuple(_real(ratio, 0, MAX_COUNT) for ratio in each["ratios"])
        if each["flagged"] and not ratios:
            raise ValueError("a finding has no evidence")
        return Evidence(ratios, each["flagged"] is True)

    memory = entry["memory"]
    return Health(
        software=str(entry["software"]),
        baselines={
            kind: {_whole(int(at), 0, FULL): tuple(map(_ratio, speeds)) for at, speeds in levels.items()}
            for kind, levels in entry["baselines"].items()
        },
        kinds={kind: evidence(each) for kind, each in entry["kinds"].items()},
        cores={_cpu(cpu): evidence(each) for cpu, each in entry["cores"].items()},
        answers={_cpu(cpu): evidence(each) for cpu, each in entry["answers"].items()},
        crashes={_cpu(cpu): evidence(each) for cpu, each in entry["crashes"].items()},
        accepted={_cpu(cpu): _ratio(ratio) for cpu, ratio in entry["accepted"].items()},
        cpus=tuple(map(_cpu, entry["cpus"])),
        smt_disabled=entry["smt_disabled"] is True,
        presence=evidence(entry["presence"]),
        cause=str(entry["cause"]),
        memory=Memory(
            str(memory["boot"]),
            _whole(memory["cpus"], 0, MAX_CPU),
            *(tuple(map(_mbps, memory[key])) for key in ("before", "since")),
        ),
    )


def _cpu(value: Any) -> int:
    return _whole(int(value), 0, MAX_CPU)


def _ratio(value: Any) -> float:
    return _real(value, 1 / MAX_RATIO / 2, MAX_RATIO * 2)


def _score(value: Any) -> float:
    return _real(value, 1 / MAX_COUNT, MAX_COUNT)


def _mbps(value: Any) -> float:
    return _real(value, 1, MAX_COUNT)


def _real(value: Any, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(f"{value!r:.40} is not a number from {low:g} to {high:g}")
    return float(value)


def _whole(value: Any, low: int, high: int) -> int:
    if not _real(value, low, high).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(value)
