"""Values and expressions as classad2 hands them over. Ads come from anywhere, so nothing is assumed."""

from __future__ import annotations

import math
import os
import re
from enum import Enum
from typing import Any, Union

from corebench import BadInput

Scalar = Union[None, bool, int, float, str]

JOB_ID = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9})?)?")
SCALARS = frozenset([bool, int, float, str])
# For one value, strings aside. The parser recurses, and would overflow its stack.
MAX_NESTING, MAX_CODE_CHARS = 1000, 100_000
TOO_NESTED = f"more than {MAX_NESTING:,} brackets and signs, or {MAX_CODE_CHARS:,} characters outside strings"
REFERENCE = re.compile(r"(?:(my|target|other|'parent')\.)?([^.[]+)")  # as the bindings write one
STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"?'


def scalar(ad: Any, name: str) -> Scalar:
    """None for what is missing, undefined, an error, a list or an ad."""
    try:
        # Most values are literals, and looking one up is five times quicker than evaluating it.
        value: Scalar = ad[name]
        if type(value) in SCALARS:
            return value
        return None if isinstance(value, Enum) else as_scalar(ad.eval(name))  # undefined and error are enums
    except Exception:  # its class differs between releases, as for an attribute that refers to itself
        return None


def evaluate(expression: Any, *scopes: Any) -> Scalar:
    try:
        return as_scalar(expression.eval(*scopes))
    except Exception:
        return None


def evaluate_alone(expression: Any, ad: Any) -> Scalar:
    """For a user's expression: MY. resolves only in a match, so the ad is matched with an empty one."""
    return evaluate(expression, ad, type(ad)())


def as_scalar(value: Any) -> Scalar:
    return value if type(value) in SCALARS else None


def as_number(value: object) -> float:
    """NaN, which lies in no range, for anything but a number. A boolean is none."""
    return value if isinstance(value, (int, float)) and not isinstance(value, bool) else math.nan


def positive(value: object) -> float | None:
    number = as_number(value)
    return number if 0 < number < math.inf else None


def too_nested(text: str) -> bool:
    if len(text) <= MAX_NESTING:
        return False
    code = re.sub(rf"{STRING}|[=!][?!]?=", "", text)
    return len(code) > MAX_CODE_CHARS or sum(map(code.count, "([{!~-?")) > MAX_NESTING


def expression(text: str, what: str) -> Any:
    """A user's text as one whole expression."""
    import classad2

    if too_nested(text):
        raise BadInput(f"{what} has {TOO_NESTED}")
    try:
        return classad2.ExprTree(text)
    except Exception:  # its class differs between releases
        raise BadInput(f"{what} is not a ClassAd expression: {text[:80]}") from None


def load_functions() -> None:
    """stringListMember and its like come with htcondor2, which is to need no configuration for this."""
    environment = dict(os.environ)
    os.environ["CONDOR_CONFIG"] = os.devnull
    try:
        import htcondor2  # noqa: F401
    finally:
        os.environ.clear()
        os.environ.update(environment)


def references(parsed: Any) -> set[tuple[str, str]]:
    """The attributes that an expression refers to, in lower case, each after its scope or ""."""
    import classad2

    try:
        found = classad2.ClassAd().externalRefs(parsed) if isinstance(parsed, classad2.ExprTree) else []
    except ValueError:  # a nested ad in it refers to itself
        return set()
    return {(match[1] or "", match[2]) for text in found if (match := REFERENCE.match(text.lower()))}
