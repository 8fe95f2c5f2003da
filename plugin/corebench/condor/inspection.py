"""A close look at this node's slots for `doctor`, in the startd and in the collector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from corebench.condor import bindings, startd
from corebench.condor.attributes import PREFIX, STOCK
from corebench.condor.config import Config
from corebench.condor.values import Scalar, clauses, evaluate_alone, identifiers, scalar

Values = Mapping[str, Scalar]


@dataclass(frozen=True)
class Blocker:
    """A clause of START that no job can make true."""

    clause: str
    outcome: Scalar
    ours: Values  # the attributes of ours that it depends on


@dataclass(frozen=True)
class Inspection:
    slot: Values  # the first slot's
    blockers: tuple[Blocker, ...]


def inspect_startd(config: Config) -> Inspection:
    where = startd.address(config)

    def inspect(htcondor: Any) -> Inspection:
        ads = startd.slot_ads(htcondor, where, [])
        policies = {str(ad.lookup("Start")): ad for ad in reversed(ads) if "Start" in ad}
        found = (blocker for text, ad in policies.items() for blocker in blockers(htcondor.classad, ad, text))
        return Inspection(_values(ads[0]), tuple(found))

    return bindings.call("query the startd", inspect, startd.DEADLINE_S)


def collectors_copy(name: str) -> Values | None:
    def query(htcondor: Any) -> Values | None:
        ads = htcondor.Collector().query(htcondor.AdType.Startd, f"Name == {htcondor.classad.quote(name)}")
        return _values(ads[0]) if ads else None

    return bindings.call("query the collector", query, startd.DEADLINE_S)


def blockers(classad: Any, ad: Any, start: str, seen: frozenset[str] = frozenset()) -> Iterator[Blocker]:
    for clause in clauses(start):
        name = clause.lower().removeprefix("my.")
        if name.isidentifier() and name in ad and name not in seen and not _is_ours(name):
            yield from blockers(classad, ad, str(ad.lookup(name)), seen | {name})  # a site's own sub-policy
            continue
        names, texts = _reach(ad, clause)
        ours = sorted(filter(_is_ours, names))
        about_the_job = "target." in texts.lower() or any(name not in ad for name in names.difference(ours))
        outcome = evaluate_alone(classad.ExprTree(clause), ad)
        if ours and not about_the_job and not outcome:
            yield Blocker(clause, outcome, {name: scalar(ad, name) for name in ours})


def _reach(ad: Any, text: str) -> tuple[set[str], str]:
    """The names that an expression depends on through the site's own attributes, and all their text."""
    names: set[str] = set()
    while fresh := identifiers(text) - names:
        names |= fresh
        text += " " + " ".join(str(ad.lookup(name)) for name in fresh if name in ad and not _is_ours(name))
    return names, text


def _is_ours(name: str) -> bool:
    return name.startswith(PREFIX.lower()) or name in map(str.lower, STOCK)


def _values(ad: Any) -> Values:
    names = ("Name", "TotalCpus", "DetectedCpus", *STOCK)
    return {name: scalar(ad, name) for name in ad if name in names or name.startswith(PREFIX)}
