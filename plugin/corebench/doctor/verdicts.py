"""What a check can say."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Union


@dataclass(frozen=True)
class Finding:
    id: str  # stable, for monitoring
    problem: str
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Fine:
    text: str


@dataclass(frozen=True)
class Unknown:
    """Could not be checked, which is no reason for an alarm."""

    text: str


Verdicts = Iterator[Union[Finding, Fine, Unknown]]
