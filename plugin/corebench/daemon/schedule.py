"""When rounds open and close, and when to look again. Pure: no clock, no I/O, no randomness.

A round closes when it has a result and nothing more to do, or when its CPU budget is spent. Until it can
have a result it stays open, at no cost but the looks. Times are on the caller's monotonic clock.
"""

from __future__ import annotations

import math
from dataclasses import replace

from corebench.daemon.planner import (
    JITTER,
    NODE_RUN_ROUNDS,
    PATIENCE,
    ROUND_BUDGET_S,
    Agenda,
    Goal,
    Round,
    View,
    wants_node_run,
)
from corebench.machine.node import Node
from corebench.measure.results import Mode, Reason, Rejection, Run
from corebench.state.history import History, of_kind, of_node
from corebench.state.scores import unmeasured_kinds

MIN_CHARGE_S = 0.2  # so that runs which end at once are bounded too
FOLLOW_UP_S = 300.0
PROBES_PER_AGE, MIN_PROBE_GAP_S = 4, 900.0
FIRST_SHARED_REST = 1 / 16  # of the greatest age, after a shared run that gave nothing; then it doubles
LINGER = 8  # looks for an idle node at start-up, which outlast the stock benchmarks
FIRST_RETRY_S, MAX_RETRY_S = 0.25, 15.0


def resume(agenda: Agenda, history: History, node: Node, now: float, wall_time: float) -> Agenda:
    """A restart measures no sooner than the last process would have, and waits an interval at most."""
    rest_s = 0.0
    if history.results and all(of_kind(history, kind, Mode.LONE) for kind in node.kinds):
        rest_s = max(0.0, min(agenda.interval_s, agenda.max_age_s) - age_s(history, wall_time))
    return replace(agenda, due=now + rest_s, round_at=now + rest_s, review_at=now + agenda.interval_s)


def age_s(history: History, wall_time: float) -> float:
    """Of the newest result. After the clock has stepped back, its true age is unknown."""
    return abs(wall_time - history.results[-1].stamp.time) if history.results else 0.0


def open_round(agenda: Agenda, history: History, now: float, requested: bool = False) -> Agenda:
    goal = Goal.REQUESTED if requested else Goal.ROUTINE
    only_looking = agenda.round and agenda.round.goal is Goal.ROUTINE and not agenda.round.tried
    if not requested and now >= agenda.follow_up_at and (only_looking or not agenda.round):
        goal = Goal.FOLLOW_UP
    elif agenda.round and not requested:
        return agenda
    return replace(agenda, due=now, round=Round(history.last_round + 1, goal))


def after_run(agenda: Agenda, run: Run, rejection: Rejection | None, cpu_s: float, now: float) -> Agenda:
    round_ = agenda.round
    assert round_
    if run.mode.is_probe and rejection and round_.lost_probes + 1 < PATIENCE:
        return replace(
            agenda, due=now + FIRST_RETRY_S, round=replace(round_, lost_probes=round_.lost_probes + 1)
        )
    round_ = replace(round_, tried=(*round_.tried, run))
    if run.mode.is_probe:
        return replace(agenda, due=now, round=round_)
    round_ = replace(
        round_,
        spent_s=round_.spent_s + (0 if run.mode is Mode.NODE else max(cpu_s, MIN_CHARGE_S)),
        finished=(*round_.finished, run) if rejection is None else round_.finished,
        setbacks=round_.setbacks + bool(rejection) if rejection or run.mode.is_among_jobs else 0,
    )
    if not rejection:
        agenda = replace(agenda, shared_tries=0)
    elif run.mode is Mode.SHARED and not (round_.goal.is_daemons and rejection.reason is Reason.NO_MEMORY):
        rest_s = agenda.max_age_s * min(1, FIRST_SHARED_REST * 2 ** min(agenda.shared_tries, 16))
        agenda = replace(agenda, shared_tries=agenda.shared_tries + 1, shared_at=now + rest_s)
    if run.mode is Mode.NODE:
        setbacks = agenda.node_setbacks + 1 if rejection else 0
        rest = min(2 ** min(setbacks // PATIENCE, 8), NODE_RUN_ROUNDS)
        agenda = replace(agenda, node_setbacks=setbacks, node_from_round=round_.number + rest)
    return replace(
        agenda,
        due=now + (_retry_s(round_.setbacks) if rejection else 0),
        round=round_,
        waiting_for=f"another try after: {rejection.detail}" if rejection else "the round to end",
    )


def after_look(agenda: Agenda, history: History, view: View, now: float, chance: float) -> Agenda:
    """Nothing was chosen: close the round, or look again later. `chance` is uniform in 0 to 1."""
    round_ = agenda.round
    assert round_
    if not round_.goal.is_daemons:
        given_up = round_.setbacks >= PATIENCE and round_.goal is not Goal.BOOT
        return replace(agenda, round=None if given_up else replace(round_, setbacks=round_.setbacks + 1))
    if round_.goal is Goal.FOLLOW_UP:
        return replace(agenda, due=max(now, agenda.round_at), round=None)
    jitter = 1 + JITTER * (2 * chance - 1)
    measured = any(not run.mode.is_among_jobs for run in round_.finished)
    if round_.finished and not measured:  # the search for an idle core goes on, in a new round
        return replace(agenda, due=now, round=Round(history.last_round + 1, setbacks=round_.setbacks))
    incomplete = bool(unmeasured_kinds(history, view.node)) and round_.setbacks < PATIENCE
    lingering = (
        not view.jobs
        and round_.setbacks < LINGER
        and (round_.goal is Goal.REQUESTED or not of_node(history, view.node.loaded_cpus(view.offered)))
        and wants_node_run(agenda, history, view)
    )
    overdue_at = max(agenda.shared_at, now + agenda.max_age_s - view.age_s)
    latest = min(now + agenda.interval_s * jitter, overdue_at if overdue_at > now else math.inf)
    if (measured or round_.spent_s >= ROUND_BUDGET_S) and not incomplete and not lingering:
        return replace(agenda, due=latest, round_at=latest, round=None, waiting_for="the next round")
    round_ = replace(round_, setbacks=round_.setbacks + 1)
    waiting_for = "the whole node to be idle" if measured and lingering else view.obstacle
    return replace(
        agenda,
        due=min(now + _retry_s(round_.setbacks) * jitter, latest),
        round=round_,
        waiting_for=waiting_for,
    )


def after_review(agenda: Agenda, in_doubt: bool, probed: bool, view: View) -> Agenda:
    """A doubt is followed up soon. On a full node, where samples are rare, a few probes come between them."""
    now, follow_up_at = view.now, math.inf
    if in_doubt:
        follow_up_at = now + min(FOLLOW_UP_S, agenda.interval_s)
    elif not probed and now < agenda.follow_up_at < math.inf:
        follow_up_at = agenda.follow_up_at
    elif not view.idle_cores:
        follow_up_at = now + max(MIN_PROBE_GAP_S, agenda.max_age_s / PROBES_PER_AGE)
    due = min(agenda.due, follow_up_at)
    return replace(agenda, due=due, follow_up_at=follow_up_at, review_at=now + agenda.interval_s)


def _retry_s(setbacks: int) -> float:
    return min(FIRST_RETRY_S * 2.0 ** min(setbacks - 1, 16), MAX_RETRY_S)
