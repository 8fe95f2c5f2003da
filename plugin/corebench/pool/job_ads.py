"""Jobs from the queue, the history or files, as columns: each job once, however often it appears."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from corebench import BadInput
from corebench.condor import adfile, attributes, efficiency
from corebench.condor.ads import JOB_ID, expression, load_functions
from corebench.condor.adtable import Array, Table, mentions
from corebench.condor.attributes import in_job

REMOVED = 3
STATES = dict(enumerate(["idle", "running", "removed", "done", "held", "sending", "suspended"], 1))
OWN_NAMES = (
    *("ClusterId", "ProcId", "GlobalJobId", "Owner", "User", "CompletionDate", "EnteredCurrentStatus"),
    *("RoutedFromJobId", "RoutedToJobId", "Managed", "ExitBySignal", "ExitCode"),
    *map(in_job, attributes.IN_JOBS),
)

Columns = dict[str, Array]


@dataclass(frozen=True)
class Selection:
    files: Sequence[Path] = ()
    queue: bool = False
    history: bool = False
    remote: Sequence[str] = ()  # the tools' options for another schedd
    constraint: str | None = None
    user: str | None = None
    ids: Sequence[tuple[int, int | None]] = ()  # clusters, each with one of its jobs or None
    since: float | None = None
    until: float | None = None
    limit: int | None = None


@dataclass
class Jobs:
    """A column of texts holds places in `texts`."""

    columns: Columns = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    unreadable: int = 0  # ads without a number for an id
    undated: int = 0  # jobs that --since or --until cannot place

    def __len__(self) -> int:
        return len(self.columns.get("cluster", ()))

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def words(self, name: str, rows: Any = slice(None)) -> list[str]:
        return list(map(self.texts.__getitem__, self[name][rows].tolist()))

    def ids(self, rows: Any = slice(None)) -> list[str]:
        return list(map("{}.{}".format, self["cluster"][rows].tolist(), self["proc"][rows].tolist()))


class Numbers:
    """A table, for the rules of efficiency."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._known: Columns = {}

    def __call__(self, text: str) -> Array:
        if text not in self._known:
            self._known[text] = self.table.numbers(text)
        return self._known[text]

    def pick(self, *choices: Any) -> Array:
        return np.select(choices[:-1:2], choices[1::2], choices[-1])

    def let(self, name: str, value: Array) -> Array:
        return value

    @property
    def speed(self) -> Array:
        """The score of a CPU-second. CoreBenchScore is lower where a startd offers more CPUs than it has."""
        score = self(in_job(attributes.SCORE))
        crowding = np.fmax(1, self(in_job("TotalCpus")) / self(in_job(attributes.USABLE_CPUS)))
        return np.where((score > 0) & (score * crowding <= attributes.INT32_MAX), score * crowding, np.nan)

    @property
    def failed(self) -> Array:
        return (self("ExitBySignal") == 1) | (np.abs(self("ExitCode")) > 0)


def read(
    selection: Selection,
    wanted: Iterable[str],
    columns_of: Callable[[Numbers, efficiency.Usage], Mapping[str, Any]],
    progress: Callable[[int], None] = lambda _: None,
) -> Jobs:
    """`columns_of` gives arrays, or lists of text, from the usual attributes and those `wanted`."""
    jobs, seen, kept = Jobs(), 0, 0
    places: dict[str, int] = _Places()
    parts: dict[str, list[Array]] = {}
    for table, constraint in _tables(selection, wanted):
        ad, found = Numbers(table), {}
        with np.errstate(all="ignore"):
            if len(rows := _selected(ad, selection, constraint, jobs)):
                usage = efficiency.usage(ad)
                found = {**_identities(ad, usage), **columns_of(ad, usage)}
        for name, column in found.items():
            if isinstance(column, list):
                column = np.array(list(map(places.__getitem__, column)), np.int32)
            parts.setdefault(name, []).append(column[rows])
        seen, kept = seen + table.size, kept + len(rows)
        progress(seen)
        if selection.limit and kept >= selection.limit:
            kept = len(_once({name: np.concatenate(each) for name, each in parts.items()}))
            if kept >= selection.limit:
                break
    if parts:
        joined = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        rows = _once(joined)[: selection.limit]
        jobs.columns, jobs.texts = {name: joined.pop(name)[rows] for name in list(joined)}, list(places)
    return jobs


class _Places(dict[str, int]):
    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def _tables(selection: Selection, wanted: Iterable[str]) -> Iterator[tuple[Table, str | None]]:
    """Each with the constraint that is left for us to apply."""
    constraint = selection.constraint and str(expression(selection.constraint, "--constraint"))
    names = sorted({*wanted, *OWN_NAMES, *chain.from_iterable(map(mentions, efficiency.inputs()))})
    narrowing = [*selection.remote, *(["-constraint", f"({constraint})"] if constraint else [])]
    narrowing += [str(cluster) if proc is None else f"{cluster}.{proc}" for cluster, proc in selection.ids]
    if selection.limit and not (selection.user or selection.since or selection.until):
        narrowing += ["-limit", str(selection.limit)]
    if selection.queue:
        yield from ((each, None) for each in adfile.from_tool(["condor_q", "-allusers", *narrowing], names))
    own = adfile.from_files(selection.files) if selection.files else None
    if selection.history and (selection.remote or not (own := adfile.from_history(selection.since or 0))):
        yield from ((each, None) for each in adfile.from_tool(["condor_history", *narrowing], names))
    if own and constraint:
        load_functions()
    yield from ((each, constraint) for each in own or ())


def _selected(ad: Numbers, selection: Selection, constraint: str | None, jobs: Jobs) -> Array:
    table = ad.table
    for row in np.flatnonzero(table.raw("ClusterId") == b"")[:1].tolist():
        kind = table.texts("MyType")[row]
        what = f"is of type {kind:.40}" if kind and kind.lower() != "job" else "has no ClusterId"
        raise BadInput(
            f"{table.source(row)}: an ad {what}; is it a whole ad from condor_q or condor_history?"
        )
    chosen = (ad("ClusterId") >= 0) & (ad("ClusterId") <= attributes.INT32_MAX)
    jobs.unreadable += int((~chosen).sum())
    if constraint:
        chosen &= table.satisfy(constraint)
    if selection.ids:
        clusters = [cluster for cluster, proc in selection.ids if proc is None]
        single = [_packed(cluster, proc) for cluster, proc in selection.ids if proc is not None]
        chosen &= np.isin(ad("ClusterId"), clusters) | np.isin(_packed(*_ids(ad)), single)
    if user := selection.user:
        chosen &= np.array(
            [each.lower() == user.lower() for each in table.texts("User" if "@" in user else "Owner")], bool
        )
    if selection.since is not None or selection.until is not None:
        ended, dated = np.isin(ad("JobStatus"), (REMOVED, efficiency.DONE)), ad("CompletionDate") > 0
        when = ad.pick(~ended, ad("time()"), dated, ad("CompletionDate"), ad("EnteredCurrentStatus"))
        jobs.undated += int((chosen & np.isnan(when)).sum())
        chosen &= (when >= (selection.since or 0)) & (
            when < (math.inf if selection.until is None else selection.until)
        )
    return np.flatnonzero(chosen)


def _identities(ad: Numbers, usage: efficiency.Usage) -> dict[str, Any]:
    table, status = ad.table, ad("JobStatus")
    cluster, proc = _ids(ad)
    owners = table.texts("Owner")
    # The id alone is not enough, as each schedd counts for itself.
    schedd = [
        text if len(text) > len("undefined") else owner
        for text, owner in zip(table.raw("GlobalJobId").tolist(), owners)
    ]
    ended = np.isin(status, (REMOVED, efficiency.DONE))
    age_s = np.nan_to_num(ad("RemoteWallClockTime")) + np.nan_to_num(usage.wall_s) * (
        status == efficiency.RUNNING
    )
    return {
        "cluster": cluster,
        "proc": proc,
        "owner": owners,
        "status": np.where(np.isin(status, list(STATES)), status, 0).astype(np.int8),
        "key": np.array(list(map(hash, schedd))) ^ _packed(cluster, proc),
        "latest": np.where(ended, 1, -1 / (1 + age_s.clip(0))).astype(np.float32),
        "routed_from": _named_jobs(table, "RoutedFromJobId"),
        "routed_to": _named_jobs(table, "RoutedToJobId"),
        "managed": ~np.isin(table.raw("Managed"), (b"", b"undefined")),
    }


def _ids(ad: Numbers) -> list[Array]:
    return [
        np.nan_to_num(ad(name)).clip(0, attributes.INT32_MAX).astype(np.int32)
        for name in ("ClusterId", "ProcId")
    ]


def _packed(cluster: Any, proc: Any) -> Any:
    return np.int64(cluster) << 31 | proc


def _named_jobs(table: Table, name: str) -> Array:
    """0 where the attribute names none."""
    found = np.zeros(table.size, np.int64)
    if (table.raw(name) != b"").any():
        for row, text in enumerate(table.texts(name)):
            if match := JOB_ID.fullmatch(text):
                found[row] = _packed(int(match[1]), int(match[2] or 0))
    return found


def _once(columns: Columns) -> Array:
    """The rows that count, in their order: a job's latest ad, and of a routed job the copy that ran."""
    order = np.lexsort((-columns["latest"], columns["key"]))
    keys = columns["key"][order]
    rows = np.sort(order[np.r_[True, keys[1:] != keys[:-1]]])
    copies = rows[columns["routed_from"][rows] > 0]
    if not len(copies):
        return rows
    ids, sources = _packed(columns["cluster"], columns["proc"]), columns["routed_from"][copies].tolist()
    by_id, by_owner = (set(zip(sources, each[copies].tolist())) for each in (ids, columns["owner"]))

    def was_routed(row: int) -> bool:
        """Another schedd's job may have the source's number, so the source must show a sign too."""
        if columns["routed_to"][row]:
            return (ids[row], columns["routed_to"][row]) in by_id
        return bool(columns["managed"][row]) and (ids[row], columns["owner"][row]) in by_owner

    return np.setdiff1d(rows, list(filter(was_routed, rows[np.isin(ids[rows], sources)].tolist())), True)
