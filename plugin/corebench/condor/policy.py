"""What a site's START makes of the load that we add, and how to take it apart. It needs the bindings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from corebench import BadInput
from corebench.condor.ads import STRING, evaluate_alone, expression, references

LOAD_PER_WORKER = 0.16  # Linux samples the load every 5 s, each time adding 0.08 for each running task
LOADS = ("loadavg", "totalloadavg")


def is_tripped_by_load(
    policy: Mapping[str, str], site: Mapping[str, str], offered: int, detected: int
) -> bool:
    """Whether a whole-node run on an idle node could make the policy refuse jobs, as far as we can tell.

    `policy` has IS_OWNER and each START, and `site` the site's own attributes, all as text.
    """
    if not any("loadavg" in text.lower() for text in (*policy.values(), *site.values())):
        return False
    import classad2

    idle = {"CondorLoadAvg": 0, "TotalCondorLoadAvg": 0, "State": "Unclaimed", "Activity": "Idle"}
    counts = {"DetectedCpus": detected, **dict.fromkeys(("TotalCpus", "TotalSlotCpus", "Cpus"), offered)}
    ad = classad2.ClassAd({**idle, **counts, **dict.fromkeys(LOADS, LOAD_PER_WORKER * offered)})
    try:
        for name, text in site.items():
            ad[name] = expression(text, name)
        for name, text in policy.items():
            for clause in [text] if name == "IS_OWNER" else clauses(text):
                parsed = expression(clause or "false", name)
                if any(each in LOADS for _, each in reach(ad, parsed)):
                    outcome = evaluate_alone(parsed, ad)
                    if outcome is None or bool(outcome) == (name == "IS_OWNER"):
                        return True
    except BadInput:
        return True
    return False


def reach(ad: Any, parsed: Any, stop: Callable[[str], bool] = lambda _: False) -> set[tuple[str, str]]:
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
