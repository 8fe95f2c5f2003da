"""What a site's START makes of the load that we add, and how to take it apart. It needs the bindings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from corebench.condor.ads import STRING, references

LOAD_PER_WORKER = 0.16  # Linux samples the load every 5 s, each time adding 0.08 for each running task
LOADS = ("loadavg", "totalloadavg")


def is_tripped_by_load(
    policy: Mapping[str, str], site: Mapping[str, str], offered: int, detected: int
) -> bool:
    """Whether a whole-node run on an idle node could change what the policy says, as far as we can tell.

    `policy` has IS_OWNER and each START, and `site` the site's own attributes, all as text.
    """
    if not any("loadavg" in text.lower() for text in (*policy.values(), *site.values())):
        return False
    import classad2

    idle = {"CondorLoadAvg": 0, "TotalCondorLoadAvg": 0, "State": "Unclaimed", "Activity": "Idle"}
    counts = {"DetectedCpus": detected, **dict.fromkeys(("TotalCpus", "TotalSlotCpus", "Cpus"), offered)}

    def parsed(text: str) -> Any:
        return classad2.ExprTree(re.sub(r"(?i)\bMY\.", "", text) or "undefined")

    def left_to_the_job(load: float) -> list[str]:
        ad = classad2.ClassAd({**idle, **counts, **dict.fromkeys(LOADS, load)})
        for name, text in site.items():
            ad[name] = parsed(text)
        return [str(ad.flatten(parsed(text))) for text in policy.values()]

    try:
        return left_to_the_job(0.0) != left_to_the_job(LOAD_PER_WORKER * offered)
    except Exception:  # its class differs between releases
        return True


def reach(ad: Any, parsed: Any, stop: Callable[[str], bool]) -> set[tuple[str, str]]:
    """What an expression refers to, itself and through the ad's attributes."""
    reached: set[tuple[str, str]] = set()
    fresh = references(parsed)
    while fresh:
        reached |= fresh
        inner = (name for _, name in fresh if name in ad and not stop(name))
        fresh = {each for name in inner for each in references(ad.lookup(name))} - reached
    return reached


def clauses(text: str) -> Iterator[str]:
    """The parts of an expression that must all be true."""
    text, depth, cuts, wrapped = text.strip(), 0, [], True
    for token in re.finditer(rf"{STRING}|&&|\|\||=[?!]=|[][(){{}}?]", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        wrapped = wrapped and (depth > 0 or token.end() == len(text))
        if depth == 0 and token[0] in ("||", "?"):  # these bind more loosely than &&
            yield text
            return
        if depth == 0 and token[0] == "&&":
            cuts.append(token.start())
    if cuts:
        for start, end in zip([-2, *cuts], [*cuts, len(text)]):
            yield from clauses(text[start + 2 : end])
    elif wrapped and text.startswith("(") and text.endswith(")"):
        yield from clauses(text[1:-1])
    else:
        yield text
