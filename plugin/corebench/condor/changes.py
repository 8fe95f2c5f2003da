"""Which changes to our attributes the collector should hear of at once."""

from __future__ import annotations

from corebench.condor import attributes

MOVED = 0.01  # a smaller change in a score is noise


def has_moved(old: object, new: object) -> bool:
    """Whether matchmaking could notice the difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        names = (old.keys() | new.keys()) - {attributes.LAST_RUN, attributes.SPREAD}
        return any(_figure_moved(name, old.get(name), new.get(name)) for name in names)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(has_moved, old, new))
    return old != new


def _figure_moved(name: str, old: object, new: object) -> bool:
    is_speed = name.endswith(("Score", *attributes.STOCK))
    if is_speed and isinstance(old, (int, float)) and isinstance(new, (int, float)):
        return abs(new / old - 1) >= MOVED
    return has_moved(old, new)
