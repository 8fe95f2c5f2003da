"""The state file's JSON, described in docs/architecture.md. Every number is checked on the way in."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from corebench.machine.sysfs import MAX_CPU
from corebench.measure.results import MAX_RATIO, Mode, Origin, Result, Sample, Stamp
from corebench.measure.score import Speed
from corebench.state.comparison import FULL
from corebench.state.failures import Streak
from corebench.state.health import Evidence, Health, Memory
from corebench.state.history import History

FORMAT = 3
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
    return json.dumps({**header, **_written(state.history), "earlier": earlier}).encode() + b"\n"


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
        if version < FORMAT:
            _migrate(document)
        earlier = {method: _history(entry) for method, entry in document["earlier"].items()}
        history = replace(_history(document), earlier=earlier)
        return State(str(document["hardware"]), str(document["method"]), history)
    except KeyError as error:
        raise Damaged(f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Damaged(str(error)) from None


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
        _whole(entry["round"], 0, MAX_COUNT), _whole(entry["time"], 0, MAX_COUNT), Origin(entry["origin"])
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
