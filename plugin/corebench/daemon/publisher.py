"""Decides what the startd and the collector are told, and when the startd is asked. Pure.

There are three tagged ads. Ours is written at once and renewed as a heartbeat. Those with stock's
names and with an imported HEPScore23 are written only when we know what they should hold, so until
then the last process's stay in force. Times are on the caller's monotonic clock, except `wall`.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from corebench.condor import attributes, startd
from corebench.condor.attributes import IMPORTED, STOCK, Value, cron_ad
from corebench.condor.config import Config
from corebench.condor.knobs import Stock
from corebench.condor.startd import Slots
from corebench.hepscore import Accounting

TAG, STOCK_TAG, HEPSCORE_TAG = "corebench", "corebench_stock", "corebench_hepscore"
MAX_HEARTBEAT_S, SLACK_S = 300, 10
CLOCK_STEP_S = 5
MOVED = 0.01  # a smaller change in a score is noise
UPDATE_GAP_S = 3.0  # the least time between forced collector updates
READ_S = 0.3  # for the startd to read an ad before we ask it to act on that
WATCH_S, WATCH_FOR_S = 2.5, 120  # how often, and how long after a start, we look for stock's figures
RECHECK_S = 600
SILENT_MISSES = 2  # a startd that is just starting has no address or slots yet
SITE_CRON_S = 30  # after the startd's start, for the site's own cron jobs to have their say

Values = Mapping[str, Value]


class Call(enum.Enum):
    """Each costs a child process."""

    ASK = "ask the startd for its slots, and hand the answer to `answered`"
    FORCE = "make the startd update the collector"


@dataclass(frozen=True)
class Published:
    """What the startd has been told, and what it last said."""

    started: float
    ours: Values = field(default_factory=dict)
    stock: Values = field(default_factory=dict)
    hepscore: Values = field(default_factory=dict)
    heartbeat_at: float = -math.inf
    clock_offset: float = 0.0
    announced: Values | None = None  # all three, as of the last forced update
    force_at: float = math.inf
    forced_at: float = -math.inf
    ask_at: float = -math.inf
    slots: Slots | None = None
    answered_at: float = -math.inf
    benchmarking_since: float = math.inf  # when we first saw HTCondor's own benchmarks running
    misses: int = 0  # in a row
    repair_by: Slots | None = None  # `slots`, unless what we did since has changed stock's names in them
    inherited: bool = True  # any replacements there may have been made under another policy

    @property
    def due(self) -> float:
        return min(self.heartbeat_at, self.ask_at, self.force_at)


class Plan(NamedTuple):
    published: Published  # once the plan is carried out
    ads: list[bytes]  # each for one write
    call: Call | None  # after the ads


def plan(
    before: Published, values: Values, imported: Accounting | None, config: Config, now: float, wall: float
) -> Plan:
    after = _with_hepscore(_with_stock(before, values, config, now), imported, config, now, wall)
    everything = {**values, **after.stock, **after.hepscore}
    stepped = abs(wall - now - before.clock_offset) > CLOCK_STEP_S  # the collector's deadline is off by that
    call = Call.ASK if now >= after.ask_at else Call.FORCE if now >= after.force_at else None
    if call is Call.FORCE:
        after = replace(after, announced=everything, force_at=math.inf, forced_at=now)
    # It stays due if the change is undone meanwhile, since any other update may have carried it.
    elif after.force_at == math.inf and (stepped or has_moved(after.announced, everything)):
        after = replace(after, force_at=max(now + READ_S, after.forced_at + UPDATE_GAP_S))
    ads = []
    if after.stock != before.stock:
        ads.append(cron_ad(after.stock, STOCK_TAG))
    if after.hepscore != before.hepscore:
        ads.append(cron_ad(after.hepscore or {IMPORTED: None}, HEPSCORE_TAG))
    if stepped or values != before.ours or now >= before.heartbeat_at or call is Call.FORCE:
        ads.append(our_ad(values, config, wall, update=call is Call.FORCE))
        after = replace(after, ours=values, heartbeat_at=now + _heartbeat_s(config), clock_offset=wall - now)
    return Plan(after, ads, call)


def answered(before: Published, slots: Slots | None, config: Config, now: float) -> Published:
    """`slots` is None if the startd did not answer."""
    if slots is None:
        rest_s = min(2.0 ** min(before.misses + 1 - SILENT_MISSES, 16), RECHECK_S)
        return replace(before, misses=before.misses + 1, ask_at=now + rest_s)
    since = min(before.benchmarking_since, now) if slots.benchmarking else before.benchmarking_since
    after = replace(before, slots=slots, repair_by=slots, answered_at=now, misses=0, benchmarking_since=since)
    expected = since < math.inf or now - before.started < WATCH_FOR_S
    undecided = config.knobs.stock is Stock.REPAIR and not _is_settled(after, slots, config)
    return replace(after, ask_at=now + (WATCH_S if expected and undecided else RECHECK_S))


def reconfigured(before: Published, now: float) -> Published:
    return replace(before, heartbeat_at=now, ask_at=now)


def hurried(before: Published) -> Published:
    """Somebody is waiting for the next result, moved or not."""
    return replace(before, announced=None)


def our_ad(values: Values, config: Config, wall: float, update: bool = False) -> bytes:
    # The collector's copy may be one heartbeat and one update old; allow for one of each lost.
    deadline = int(wall) + 2 * (_heartbeat_s(config) + config.update_interval_s) + SLACK_S
    return cron_ad(attributes.for_slots(values, deadline), TAG, update)


def has_moved(old: object, new: object, name: str = "") -> bool:
    """Whether matchmaking could notice the difference."""
    if isinstance(old, dict) and isinstance(new, dict):
        names = (old.keys() | new.keys()) - {attributes.LAST_RUN, attributes.SPREAD}
        return any(has_moved(old.get(name), new.get(name), name) for name in names)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(has_moved, old, new))
    if (
        name.endswith(("Score", attributes.MEMORY, *STOCK))
        and isinstance(old, (int, float))
        and isinstance(new, (int, float))
    ):
        return abs(new - old) >= MOVED * old
    return old != new


def _heartbeat_s(config: Config) -> int:
    return min(config.knobs.interval, MAX_HEARTBEAT_S)


def _with_stock(state: Published, values: Values, config: Config, now: float) -> Published:
    """A replacement hides stock's figure from us too.

    So a repair stands for as long as the startd shows it, which also carries it across our own restarts.
    """
    slots = state.repair_by
    if config.knobs.stock is not Stock.REPAIR:
        state = replace(state, repair_by=None, inherited=True)
        names = frozenset(STOCK if config.knobs.stock is Stock.REPLACE else ())
    elif slots is None:
        return state
    elif state.inherited and slots.replaced == STOCK.keys() and (slots.benchmarked or slots.benchmarking):
        # Both figures replaced is also what `replace` leaves behind; only lifting ours tells.
        lifted = attributes.replacements({}, frozenset())
        return replace(state, stock=lifted, repair_by=None, inherited=False, ask_at=now + READ_S)
    else:
        state, settled = replace(state, inherited=False), _is_settled(state, slots, config)
        names = slots.replaced.union(
            name
            for name, figure in slots.figures.items()
            if (settled if figure is None else not attributes.is_valid_stock(figure))
        )
    if names and values.get(attributes.SCORE) is None:
        return state
    return replace(state, stock=attributes.replacements(values, names))


def _is_settled(state: Published, slots: Slots, config: Config) -> bool:
    """Whether HTCondor's own benchmarks have run, are stuck, or will not run."""
    stuck = state.answered_at - state.benchmarking_since > startd.STUCK_S
    return stuck or (not slots.benchmarking and (slots.benchmarked or config.stock_off))


def _with_hepscore(
    state: Published, imported: Accounting | None, config: Config, now: float, wall: float
) -> Published:
    """Never over the site's own values."""
    slots = state.slots
    if slots is None or state.misses:
        return state
    wanted: dict[str, Value] = {IMPORTED: None} if slots.imported else {}
    if imported and not imported.refusal:
        if len(config.cron_jobs) > 1 and not slots.imported and 0 <= wall - slots.configured < SITE_CRON_S:
            return state
        wanted = imported.decide(startd.sites_own(config, slots))[0]
        wanted[IMPORTED] = ",".join(wanted)
    if wanted != state.hepscore and now - state.answered_at > WATCH_S:
        return replace(state, ask_at=now)  # the site may have published since we asked
    return replace(state, hepscore=wanted)
