"""Which of the stock benchmarks' figures to replace with ours."""

from __future__ import annotations

from corebench.condor.attributes import INT32_MAX, STOCK
from corebench.condor.knobs import Stock
from corebench.condor.startd import Slots
from corebench.condor.values import as_number

BOTH = frozenset(STOCK)


def is_valid(figure: object) -> bool:
    return 1 <= as_number(figure) <= INT32_MAX


def to_replace(policy: Stock, slots: Slots | None, stock_off: bool) -> frozenset[str] | None:
    """None while that cannot be known.

    A replacement hides stock's figure from us too. So a repair stands for as long as the startd
    shows it, which also carries it across our own restarts.
    """
    if policy is not Stock.REPAIR:
        return BOTH if policy is Stock.REPLACE else frozenset()
    if slots is None:
        return None
    settled = is_settled(slots, stock_off)
    return slots.replaced | {
        name
        for name, figure in slots.figures.items()
        if (settled if figure is None else not is_valid(figure))
    }


def is_settled(slots: Slots, stock_off: bool) -> bool:
    """Whether stock has had its turn, or will get none."""
    return not slots.benchmarking and (slots.benchmarked or stock_off)


def may_hide_valid_figures(slots: Slots) -> bool:
    """Both figures replaced is also what `replace` leaves behind; only lifting ours tells."""
    return slots.replaced == BOTH and (slots.benchmarked or slots.benchmarking)
