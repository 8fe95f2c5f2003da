"""Chooses the next run of a round. Pure.

It takes what is cheapest for the jobs: idle cores; else an idle thread beside a busy sibling; else, once
the newest result is too old, one sample beside a job. Last, it probes the cores for health.
"""

from __future__ import annotations

import enum
import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from corebench.averages import median
from corebench.machine.activity import Activity
from corebench.machine.node import Node
from corebench.machine.sysfs import Cpus
from corebench.measure.results import Mode, Run
from corebench.state.comparison import CHANGE, change
from corebench.state.failures import ALL
from corebench.state.health import Seen
from corebench.state.history import NODE_WINDOW, History, latest_by_core, of_kind, of_node
from corebench.state.scores import unmeasured_kinds

IDLE_SHARE = 0.2
QUOTA_SLACK_CPUS = 0.1  # we and the startd use a little ourselves
ROUND_BUDGET_S = 1.5  # CPU time after which a round starts no further run on a core
NODE_RUN_ROUNDS = 24  # between whole-node runs, once there are enough for a median
SUSPECTS_PER_ROUND = 2  # leaves room for sound cores to compare them with
QUIET_WORKERS = 3  # one sample of the load average then adds 0.24; desktop policies act at 0.3
PATIENCE = 3  # setbacks before a provisional result, and tries of a shared or a whole-node run
PROBED_CORES, PROBED_SUSPECTS, FOLLOW_UP_PEERS = 32, 8, 4  # in one run
FULL_SHARE = 0.9  # a core that is less busy may have slowed its clock to save power
JITTER = 0.1  # of the interval


@dataclass(frozen=True)
class View:
    node: Node
    activity: Activity
    offered: int
    jobs: bool = False
    load_sensitive: bool = False
    now: float = 0.0
    age_s: float = 0.0  # of the newest result

    @cached_property
    def idle(self) -> frozenset[int]:
        return frozenset(cpu for cpu, share in self.activity.busy.items() if share <= IDLE_SHARE)

    @cached_property
    def idle_cores(self) -> list[Cpus]:
        """The usable CPUs of each core whose siblings, ours or not, are all idle."""
        return [core for core in self.node.cores if self.idle.issuperset(self.node.topology.core_of[core[0]])]

    @cached_property
    def full_cores(self) -> list[Cpus]:
        full = {cpu for cpu, share in self.activity.busy.items() if share >= FULL_SHARE}
        return [core for core in self.node.cores if not full.isdisjoint(self.node.topology.core_of[core[0]])]

    @property
    def idle_threads(self) -> list[int]:
        """Where the next job could land: nowhere, if we offer only cores and all the load is ours."""
        busy = len(self.node.topology.cpus) - len(self.idle)
        if busy <= self.offered < len(self.node.usable):
            return []
        return [cpu for core in self.full_cores for cpu in core if cpu in self.idle]

    def has_room(self, workers: int) -> bool:
        """Under a quota, an idle core is not free: the time would come out of the jobs' allowance."""
        return workers <= self.activity.quota_room_cpus + QUOTA_SLACK_CPUS

    @property
    def node_is_idle(self) -> bool:
        loaded = self.node.loaded_cpus(self.offered)
        return not self.jobs and len(self.idle_cores) == len(self.node.cores) and self.has_room(len(loaded))

    @property
    def obstacle(self) -> str:
        if not self.node.usable:
            return "a usable CPU: affinity and cpuset leave none online"
        return "an idle core" if self.has_room(1) else "a whole CPU of room in the cgroup's quota"


class Goal(enum.Enum):
    ROUTINE = "as many cores as the budget allows, and now and then the whole node"
    REQUESTED = "the same, with the whole node if it is idle"
    FOLLOW_UP = "only probes: of a few cores, and of those that health has doubts about"
    BOOT = "each kind of core, and then the whole node; only while all is idle"
    QUICK = "each kind of core"
    CORES = "every idle core"
    EVERYTHING = "every idle core, and then the whole node"

    @property
    def is_daemons(self) -> bool:
        """The others serve one call of a command, and do not wait for jobs to leave."""
        return self in (Goal.ROUTINE, Goal.REQUESTED, Goal.FOLLOW_UP)


@dataclass(frozen=True)
class Round:
    number: int
    goal: Goal = Goal.ROUTINE
    spent_s: float = 0.0
    tried: tuple[Run, ...] = ()
    finished: tuple[Run, ...] = ()  # those that were accepted
    lost_probes: int = 0
    seen: Seen = field(default_factory=Seen)
    setbacks: int = 0  # looks and runs in a row that gave nothing


@dataclass(frozen=True)
class Agenda:
    due: float = 0.0
    round: Round | None = None
    interval_s: float = 0.0  # between rounds
    max_age_s: float = math.inf
    round_at: float = 0.0  # when the next one is due, follow-ups aside
    follow_up_at: float = math.inf
    waiting_for: str = "the next round"
    review_at: float = 0.0  # of health, if no round has ended by then
    shared_tries: int = 0  # in a row that gave nothing
    shared_at: float = 0.0
    node_setbacks: int = 0
    node_from_round: int = 0


def choose(agenda: Agenda, history: History, view: View) -> Run | None:
    round_ = agenda.round
    assert round_
    goal, missing = round_.goal, unmeasured_kinds(history, view.node)
    if goal is Goal.FOLLOW_UP:
        return _probe_run(agenda, history, view)
    if goal is Goal.BOOT and not view.node_is_idle:
        return None
    hindered = round_.setbacks >= PATIENCE and goal is not Goal.BOOT
    spent = round_.spent_s >= ROUND_BUDGET_S and (round_.setbacks or not missing)
    runs = [] if (spent if goal.is_daemons else hindered) else _core_runs(history, view, round_)
    untried = runs and len(round_.tried) < PATIENCE
    if hindered and not untried and (run := _run_among_jobs(agenda, history, view)):
        return run
    first = runs and not of_kind(history, view.node.topology.kind_of[runs[0].cpus[0]], runs[0].mode)
    if first or (runs and goal in (Goal.CORES, Goal.EVERYTHING)):
        return runs[0]
    if not missing and view.node_is_idle and wants_node_run(agenda, history, view):
        return Run(Mode.NODE, view.node.loaded_cpus(view.offered))
    if not goal.is_daemons:
        return None
    return runs[0] if runs else _probe_run(agenda, history, view) if round_.finished else None


def is_complete(agenda: Agenda, history: History, view: View) -> bool:
    """Whether a command's round would have nothing left to run even on an idle node, so need not look."""
    assert agenda.round
    if agenda.round.goal.is_daemons:
        return False
    idle = View(view.node, Activity(dict.fromkeys(view.node.topology.cpus, 0.0)), view.offered)
    return choose(agenda, history, idle) is None


def _run_among_jobs(agenda: Agenda, history: History, view: View) -> Run | None:
    """On other CPUs each time."""
    round_, node = agenda.round, view.node
    assert round_
    missing, refreshing = unmeasured_kinds(history, node), agenda.max_age_s < math.inf
    turn, kinds = round_.number + len(round_.tried), missing or node.kinds
    wanted = missing or view.age_s >= (1 - JITTER) * min(agenda.interval_s, agenda.max_age_s)
    if refreshing and wanted and len(round_.tried) < PATIENCE and not view.idle_cores:
        threads = [cpu for cpu in view.idle_threads if node.topology.kind_of[cpu] in kinds]
        if threads and view.has_room(1):
            return Run(Mode.THREAD, (threads[turn % len(threads)],))
    first_tries = missing and agenda.shared_tries < PATIENCE
    overdue = refreshing and (missing or view.age_s >= agenda.max_age_s) and view.now >= agenda.shared_at
    # Where workers fail on idle cores, they would fail beside a job too.
    if not (first_tries or overdue) or not kinds or (view.idle_cores and ALL in history.failures):
        return None
    faults = {**history.health.answers, **history.health.crashes}
    doubted = {cpu for cpu, each in faults.items() if each.in_doubt and not agenda.shared_tries}
    usable = (node.usable.intersection(kind.cpus) for kind in kinds)
    choices = (sorted(cpus & doubted or cpus - view.idle or cpus) for cpus in usable)
    return Run(Mode.SHARED, tuple(cpus[turn % len(cpus)] for cpus in choices))


def _probe_run(agenda: Agenda, history: History, view: View) -> Run | None:
    """The suspects, and a share of the other cores from all over the node, a different one in each round."""
    round_, core_of = agenda.round, view.node.topology.core_of
    assert round_
    following = round_.goal is Goal.FOLLOW_UP
    pools = {Mode.PROBE: view.idle_cores if view.has_room(1) else []}
    pools[Mode.SHARED_PROBE] = view.full_cores if agenda.max_age_s < math.inf else []
    for mode, cores in pools.items():
        suspects = [core for core in cores if core_of[core[0]][0] in history.health.cores][:PROBED_SUSPECTS]
        probed = [run.mode for run in round_.tried if run.mode.is_probe]
        if cores and mode not in probed and (suspects or not probed):
            stride = math.ceil(len(cores) / (FOLLOW_UP_PEERS if following else PROBED_CORES))
            chosen = {*suspects, *cores[round_.number % stride :: stride]}
            return Run(mode, tuple(sorted(min(view.idle.intersection(core) or core) for core in chosen)))
    return None


def _core_runs(history: History, view: View, round_: Round) -> list[Run]:
    """What could be run on an idle core now, best first.

    Unmeasured kinds lead. Then come a lone core and a full core of each kind, then more lone cores,
    those that the health check doubts and then the longest unmeasured. A core that was just tried in
    vain goes to the back.
    """
    if not view.idle_cores:
        return []
    topology = view.node.topology
    latest, suspects = latest_by_core(history, topology), history.health.suspects
    measured = {(kind.name, mode) for kind in topology.kinds for mode in Mode if of_kind(history, kind, mode)}
    done = Counter(
        (topology.kind_of[run.cpus[0]].name, run.mode)
        for run in round_.finished
        if run.cpus[0] in topology.kind_of
    )
    ranked = []
    for core in view.idle_cores:
        kind, whole = topology.kind_of[core[0]].name, topology.core_of[core[0]]
        age = latest[whole].stamp.round if whole in latest else -1
        doubted = suspects.intersection(core)
        if doubted and done[kind, Mode.LONE] < SUSPECTS_PER_ROUND:
            age = -2
        runs = [Run(Mode.LONE, (min(doubted or core),))]
        if len(core) > 1 and core == whole and not done[kind, Mode.CORE]:
            runs.append(Run(Mode.CORE, core))
        for run in runs:
            if run not in round_.finished and view.has_room(len(run.cpus)):
                known = (kind, run.mode) in measured
                rank = known, round_.tried.count(run), done[kind, run.mode], len(run.cpus), age
                ranked.append((rank, run))
    return [run for _, run in sorted(ranked, key=lambda pair: pair[0])]


def wants_node_run(agenda: Agenda, history: History, view: View) -> bool:
    round_, cpus = agenda.round, view.node.loaded_cpus(view.offered)
    assert round_
    tries = sum(run.mode is Mode.NODE for run in round_.tried)
    done = any(run.mode is Mode.NODE for run in round_.finished)
    if done or not cpus or (view.load_sensitive and len(cpus) > QUIET_WORKERS):
        return False
    if round_.goal in (Goal.QUICK, Goal.CORES) or (tries >= PATIENCE and round_.goal is not Goal.BOOT):
        return False
    if round_.goal is not Goal.ROUTINE or tries:
        return True
    if round_.number < agenda.node_from_round:
        return False
    runs = of_node(history, cpus)
    if len(runs) < NODE_WINDOW or Mode.NODE.value in history.failures:
        return True
    surprising = bool(change([runs[-1].mean / median(run.mean for run in runs)], CHANGE, 1))
    return surprising or round_.number - runs[-1].stamp.round >= NODE_RUN_ROUNDS
