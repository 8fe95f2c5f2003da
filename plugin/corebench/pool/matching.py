"""Which slots each of many jobs could run in, with few calls of HTCondor's own matching.

Jobs often differ only in numbers, such as RequestMemory, that every expression merely compares with
constants or with a slot's numbers. One slot then treats all the jobs between two such numbers alike,
and one of them answers for the rest. Any other difference puts jobs in separate families.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import or_
from typing import Any, NamedTuple

from corebench.condor.ads import STRING, as_number, scalar

_OPERAND = r"(?:(?:my|target)\.)?([a-z_]\w*|[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)"
_OPERATOR = r"\s*(?:[<>]=?|[=!]=|=[?!]=| is | isnt )\s*"
COMPARISON = re.compile(
    rf"(?:^|(?<=[(,])|(?<=&&|\|\|))\s*{_OPERAND}{_OPERATOR}{_OPERAND}\s*(?=$|[),]|&&|\|\|)"
)
WORD = re.compile(r"(?<![\w'])(?!my\.|target\.)([a-z_]\w*)\b(?!\s*\()|'([^']*)'")
CONSTANTS = frozenset(["true", "false", "undefined", "error", "is", "isnt"])


class Uses(NamedTuple):
    """What expressions do with attributes, of either ad. Names are in lower case."""

    names: frozenset[str]
    computed: frozenset[str]  # those that are not only compared
    pairs: frozenset[tuple[str, str]]  # the operands of the comparisons, both ways round


@lru_cache(1024)
def uses(text: str) -> Uses:
    def names(code: str) -> frozenset[str]:
        return frozenset(plain or quoted for plain, quoted in WORD.findall(code)) - CONSTANTS

    # eval() makes code of a string.
    code = text.lower() if "eval" in text.lower() else re.sub(STRING, '""', text).lower()
    pairs = [pair for both in COMPARISON.findall(code) for pair in (both, both[::-1])]
    return Uses(names(code), names(COMPARISON.sub("", code)), frozenset(pairs))


def joined(all_uses: Iterable[Uses]) -> Uses:
    names, computed, pairs = zip(uses(""), *all_uses)
    return Uses(frozenset().union(*names), frozenset().union(*computed), frozenset().union(*pairs))


def reached(ad: Any, names: Iterable[str]) -> dict[str, Any]:
    """These attributes of the ad, and those that they refer to: numbers as such, and all else as text."""
    found: dict[str, Any] = {}
    fresh = [name for name in names if name in ad]
    while fresh:
        if (name := fresh.pop()) not in found:
            found[name] = value = ad[name] if type(ad[name]) in (int, float) else str(ad.lookup(name))
            if isinstance(value, str):
                fresh += (each for each in uses(value).names if each in ad)
    return found


def uses_of(values: Iterable[Any]) -> Uses:
    return joined(uses(value) for value in set(values) if isinstance(value, str))


class Matcher:
    def __init__(self, slots: Sequence[Any], asked: Collection[str], ignored: Collection[str]) -> None:
        """`asked` is what the jobs refer to. What slots have under the `ignored` names refers to no job."""
        names = {"requirements", *asked} - set(ignored)
        self._slots, self._values = slots, [reached(slot, names) for slot in slots]
        self.uses = uses_of(value for values in self._values for value in values.values())
        self._has = {name for values in self._values for name in values} | set(ignored)
        self._not_numbers = {
            name for values in self._values for name in values if isinstance(values[name], str)
        }
        self._not_numbers |= set(ignored)

    def families(self, jobs: Sequence[Any]) -> list[list[tuple[Any, dict[str, float]]]]:
        """Each job comes with the numbers in which it may differ from the rest of its family."""
        shapes: dict[object, list[tuple[Any, dict[str, Any]]]] = defaultdict(list)
        for job in jobs:
            values = self._job_values(job)
            shape = frozenset(
                (name, value if isinstance(value, str) else type(value)) for name, value in values.items()
            )
            shapes[shape].append((job, values))
        found: dict[object, list[tuple[Any, dict[str, float]]]] = defaultdict(list)
        for place, members in enumerate(shapes.values()):
            free = self._partners(members[0][1])
            for job, values in members:
                fixed = frozenset(item for item in values.items() if item[0] not in free)
                found[place, fixed].append((job, {name: values[name] for name in free}))
        return list(found.values())

    def _job_values(self, job: Any) -> dict[str, Any]:
        """A request that the job can work out alone, such as RequestDisk = DiskUsage, becomes its number."""
        names = {"requirements", *self.uses.names}
        values = reached(job, names)
        for name in [name for name in values if name.startswith("request") and isinstance(values[name], str)]:
            needs = uses_of(reached(job, [name]).values()).names
            if needs.isdisjoint(self._has) and type(number := scalar(job, name)) in (int, float):
                job[name], values = number, {}
        return values or reached(job, names)

    def _partners(self, values: Mapping[str, Any]) -> dict[str, set[str]]:
        """For each of a job's numbers that is only compared with constants and slots' numbers, those."""
        every = joined([self.uses, uses_of(values.values())])
        partners: dict[str, set[str]] = {
            name: set() for name in values if as_number(values[name]) == values[name]
        }
        for name, other in every.pairs:
            partners.get(name, set()).add(other)
        return {
            name: others
            for name, others in partners.items()
            if name not in every.computed
            and others.isdisjoint(values)
            and others.isdisjoint(self._not_numbers)
        }

    def matches(self, family: Sequence[tuple[Any, dict[str, float]]]) -> Iterator[str]:
        """For each slot, a 1 or a 0 for each job."""
        partners, rulers = self._partners(self._job_values(family[0][0])), []
        for name in family[0][1]:
            ordered = sorted((numbers[name], 1 << place) for place, (_, numbers) in enumerate(family))
            if ordered[0][0] != ordered[-1][0]:
                below = [0, *accumulate((bit for _, bit in ordered), or_)]  # sets of jobs are bit masks
                rulers.append((partners[name], [number for number, _ in ordered], below))
        for slot, values in zip(self._slots, self._values):
            classes = [(1 << len(family)) - 1]
            for others, numbers, below in rulers:
                cuts = (
                    float(each) if each[0].isdigit() else values.get(each, each == "true") for each in others
                )
                places = {
                    0,
                    len(numbers),
                    *(f(numbers, cut) for cut in cuts for f in (bisect_left, bisect_right)),
                }
                edges = [below[place] for place in sorted(places)]
                classes = [
                    both
                    for low, high in zip(edges, edges[1:])
                    for own in classes
                    if (both := own & (low ^ high))
                ]
            fitting = sum(own for own in classes if family[own.bit_length() - 1][0].symmetricMatch(slot))
            yield f"{fitting:0{len(family)}b}"[::-1]
