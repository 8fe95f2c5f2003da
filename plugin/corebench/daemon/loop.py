"""The daemon's one loop. It sleeps, follows changes, takes a step and carries out the publisher's plan.

An error in its work does not end it: the last scores stay, and the status is "failed" until the same
work succeeds, in this process or the next.
"""

from __future__ import annotations

import json
import math
import os
import time
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

import corebench
from corebench import BadInput, Failure, hepscore
from corebench.condor import attributes, startd
from corebench.condor.config import Config, read_config
from corebench.daemon import planner, publisher, schedule
from corebench.daemon.metrics_file import MetricsFile
from corebench.daemon.publisher import Call, Values
from corebench.daemon.service import STDOUT, Alarms, Stop
from corebench.daemon.step import Machine, log_change, log_health, log_run, step
from corebench.log import Event, Journal
from corebench.machine import cpuinfo
from corebench.machine.node import Node, describe_usable, host_name, identity, read_node, right_cpus
from corebench.machine.sysfs import brief_list, format_list
from corebench.measure.score import METHOD
from corebench.process import shrink, started_s
from corebench.state import failures, health, requests
from corebench.state.directory import Store
from corebench.state.scores import scores_of, unmeasured_kinds
from corebench.state.status import (
    MIN_STALE_S,
    NOTICE,
    STALE_AGES,
    Notice,
    Status,
    read_notice,
    status_of,
    too_old,
)

MAX_SLEEP_S = 15.0  # how soon hot-plug, a new cpuset, a clock step or an upgrade is noticed
RECONFIG_GAP_S, CONFIG_RETRY_S = 1.0, 30.0
CATCH_UP_S = 5.0  # after a start, an old result only means that we were away
HANDOVER_S = 60.0
FIRST_REST_S, MAX_REST_S = 1.0, 300.0  # after an error


def run_daemon(root: Path, alarms: Alarms, journal: Journal) -> None:
    while True:  # without the configuration we would not know what we may replace, so nothing is published
        try:
            config = read_config()
            break
        except Failure as failure:
            journal.log_once(Event.CONDOR_TROUBLE, str(failure))
            alarms.sleep(CONFIG_RETRY_S)
    Daemon(root, config, alarms, journal).run()


class Daemon:
    def __init__(self, root: Path, config: Config, alarms: Alarms, journal: Journal) -> None:
        self._root, self._config, self._alarms, self._journal = root, config, alarms, journal
        self._since, self._configured_at = started_s(root, os.getpid()) or 0.0, time.monotonic()
        self._node: Node | None = None
        self._machine = Machine(job_dirs=config.job_dirs, load_sensitive=config.load_sensitive)
        self._store = Store(config.knobs.state_dir, partial(journal.log_once, Event.STATE_TROUBLE))
        self._agenda = planner.Agenda(interval_s=config.knobs.interval, max_age_s=config.knobs.max_age)
        self._published = publisher.Published(time.monotonic())
        self._values: Values = {}
        self._metrics = MetricsFile(journal)
        self._imported: hepscore.Accounting | None = None
        self._stock_count: cpuinfo.Count | None = None
        self._built_from: object = None
        self._failure = self._crash = ""
        self._stale_after_s = 0
        self._work_at, self._rest_s = 0.0, FIRST_REST_S
        if (last := read_notice(config.knobs.state_dir)) and last.host == host_name():
            self._values, self._crash = attributes.restored(last.ad), last.crash

    def run(self) -> None:
        self._announce(Event.STARTED, f"htcondor-corebench {corebench.__version__} started")
        talked = True  # stored scores, and what the startd has just said, come before a step
        try:
            while True:
                self._try_to_work(may_step=not talked)
                talked = self._publish()
                self._sleep(0 if talked else MAX_SLEEP_S)
        except (BrokenPipeError, Stop):
            self._write_metrics(alive=False)
            raise
        except Exception as error:  # in publishing itself
            self._crashed(error)
            os.write(STDOUT, publisher.our_ad(self._ad, self._config, time.time()))
            self._post()
            self._write_metrics()
            raise

    @property
    def _ad(self) -> Values:
        return {**self._values, attributes.STATUS: Status.FAILED.value} if self._crash else self._values

    @property
    def _is_changing_method(self) -> bool:
        """After an upgrade, the last release's ad stays in the startd until we have a score to replace it."""
        waiting = self._ad.get(attributes.STATUS) == Status.WAITING and not self._published.ours
        return (
            waiting
            and bool(self._store.history.earlier)
            and time.monotonic() < self._published.started + HANDOVER_S
        )

    def _offered(self, node: Node | None) -> int:
        """NUM_CPUS takes effect only when the startd starts, so the startd's own word comes first."""
        slots = self._published.slots
        return (
            (slots.cpus if slots else None)
            or self._config.num_cpus
            or max(1, node.usable_count if node else 0)
        )

    def _try_to_work(self, may_step: bool) -> None:
        if self._alarms.reconfig and time.monotonic() >= self._configured_at + RECONFIG_GAP_S:
            self._reconfigure()
        self._store.claim(self._config.knobs.state_dir)
        if time.monotonic() < self._work_at:
            return
        try:
            node = self._follow_changes()
            self._build_ad(node)
            if self._store.may_measure and time.monotonic() >= self._agenda.due:
                if not may_step:
                    return
                self._step(node)
                self._build_ad(node)
            self._crash, self._rest_s = "", FIRST_REST_S
        except Exception as error:
            self._crashed(error)

    def _crashed(self, error: Exception) -> None:
        self._alarms.check_installation()
        foreseen = isinstance(error, (Failure, BadInput))
        cause = str(error) if foreseen else f"{type(error).__name__}: {error}"
        self._crash = f"the daemon cannot do its work ({cause:.300})"
        details = "" if foreseen else f". {traceback.format_exc()}"
        self._journal.log_once(Event.FAILED, f"Failed: {self._crash}{details}")
        self._work_at, self._rest_s = time.monotonic() + self._rest_s, min(2 * self._rest_s, MAX_REST_S)

    def _follow_changes(self) -> Node:
        old, node = self._node, read_node(self._root, self._node)
        self._store.refresh(self._store.hardware if node is old else identity(node))
        self._node = node
        if old is None or node.topology is not old.topology:
            self._stock_count = cpuinfo.stock_count(cpuinfo.read_records(self._root))
        if old is None and not self._crash:
            self._agenda = self._resumed(node)
        if old and (node.usable, node.usable_count) != (old.usable, old.usable_count):
            message = f"Online now: CPU {brief_list(node.topology.cpus)}; usable: {describe_usable(node)}"
            self._journal.log(Event.CPUS_CHANGED, message, cpu=format_list(node.usable))
        if node is not old and unmeasured_kinds(self._store.history, node):
            self._agenda = replace(self._agenda, due=time.monotonic())
        return node

    def _step(self, node: Node) -> None:
        history, round_ = self._store.history, self._agenda.round
        done = step(history, self._agenda, node, self._offered(node), self._machine, time)
        self._agenda = done.agenda
        if done.history is not history:
            self._store.keep(done.history)
        if done.history.trend is not history.trend:  # a round has ended
            shrink()
        if done.results and round_ and round_.goal is planner.Goal.REQUESTED:
            self._published = publisher.hurried(self._published)
        log_run(self._journal, done)
        log_change(self._journal, history, done.history)
        log_health(self._journal, history.health, done.history.health, node)

    def _build_ad(self, node: Node) -> None:
        history, offered, self._imported = self._store.history, self._offered(node), self._read_import(node)
        limit_s = max(STALE_AGES * self._config.knobs.max_age, MIN_STALE_S)
        self._stale_after_s = int(limit_s) if schedule.age_s(history, time.time()) > limit_s else 0
        if self._stale_after_s and time.monotonic() > self._published.started + CATCH_UP_S:
            cause = too_old(self._stale_after_s, self._agenda.waiting_for)
            self._journal.log_once(Event.FAILED, f"Stale: {cause}", about=Status.STALE)
        threads, slots = self._config.count_threads, self._published.slots
        by_stock = self._stock_count.cpus(threads) if self._stock_count else None
        right = self._values.get(attributes.RIGHT_CPUS)  # the last daemon's, until the startd has answered
        if slots and slots.cpus:
            right = right_cpus(node, slots.cpus, by_stock, threads)
        facts = history, node, offered, self._stale_after_s, right
        if facts == self._built_from:  # the scores take milliseconds on a large node
            return
        scores, self._failure = scores_of(history, node, offered), failures.cause(history.failures, node)
        status = status_of(scores, bool(self._failure), bool(self._stale_after_s))
        reason, change = health.reason(history.health, node.topology), history.trend.latest_change(METHOD)
        ad = attributes.build(node, scores, status, reason, change)
        if status is Status.FAILED and self._values.get(attributes.STATUS) != status:
            self._journal.log(Event.FAILED, f"Failed: {self._failure}")
        for name, value in ad.clamped.items():
            self._journal.log_once(Event.CLAMPED, f"{name} is {value:.6g}, beyond its range; clamped", name)
        self._values, self._built_from = {**ad.values, attributes.RIGHT_CPUS: right}, facts

    def _read_import(self, node: Node) -> hepscore.Accounting | None:
        try:
            imported = hepscore.load(self._store.directory) if self._config.knobs.publish_hepscore else None
        except Failure as failure:
            self._journal.log_once(Event.STATE_TROUBLE, f"No HEPScore23 is published: {failure}")
            return None
        if not imported:
            return None
        found = hepscore.accounting(imported, node, self._store.hardware, self._offered(node), True)
        _, withheld = found.decide(startd.sites_own(self._config, self._published.slots))
        for name, why in withheld.items():
            self._journal.log_once(
                Event.WITHHELD, f"The imported HEPScore23 is not published as {name}: {why}"
            )
        return found

    def _publish(self) -> bool:
        """Whether it talked to the startd, which may take until a deadline."""
        before, config = self._published, self._config
        if self._is_changing_method:
            self._post()
            return False
        plan = publisher.plan(before, self._ad, self._imported, config, time.monotonic(), time.time())
        self._published, stock = plan.published, plan.published.stock
        self._post()
        for ad in plan.ads:
            os.write(STDOUT, ad)
        if plan.ads:  # at least with each heartbeat, and after each reconfig
            self._write_metrics()
            self._post()
        for name in sorted(attributes.STOCK.keys() & stock.keys() - before.stock.keys()):
            message = f"Publishing our {stock[name]} as {name} (COREBENCH_STOCK = {config.knobs.stock.value})"
            self._journal.log(Event.REPLACED, message)
        slots = None
        try:
            if plan.call is Call.FORCE:
                startd.force_update(config)
            elif plan.call is Call.ASK:
                slots = startd.query_slots(config)
        except Failure as failure:
            if plan.call is Call.FORCE or before.misses >= publisher.SILENT_MISSES:
                self._journal.log_once(Event.CONDOR_TROUBLE, str(failure))
        if plan.call is Call.ASK:
            self._published = publisher.answered(self._published, slots, config, time.monotonic())
        return plan.call is not None

    def _write_metrics(self, alive: bool = True) -> None:
        if not self._store.follows:
            self._metrics.write(self._config.knobs.metrics_file, self._ad, self._offered(self._node), alive)

    def _post(self) -> None:
        agenda, node = self._agenda, self._node
        notice = Notice(
            pid=os.getpid(),
            since=self._since,
            host=host_name(),
            offered=self._offered(node),
            usable=format_list(node.usable) if node else "",
            usable_count=node.usable_count if node else 0,
            waiting_for="another try" if self._crash else agenda.waiting_for,
            next_round=None
            if agenda.round or self._crash
            else round(time.time() - time.monotonic() + agenda.due),
            replaced=str(self._published.stock.get(attributes.REPLACED, "")),
            failure=self._crash or self._failure,
            crash=self._crash,
            stale_after_s=self._stale_after_s,
            metrics_problem=self._metrics.problem,
            ad=self._values,
        )
        self._store.post(NOTICE, json.dumps(vars(notice)).encode())

    def _sleep(self, at_most_s: float) -> None:
        wakes = [time.monotonic() + at_most_s, math.inf if self._is_changing_method else self._published.due]
        if self._store.may_measure:
            wakes.append(max(self._agenda.due, self._work_at))
        if self._alarms.reconfig:
            wakes.append(self._configured_at + RECONFIG_GAP_S)
        node, listener = self._node, self._store.listener
        if (
            self._alarms.sleep(min(wakes) - time.monotonic(), listener if node else None)
            and listener
            and node
        ):
            requests.take(listener, partial(self._obey, node))

    def _obey(self, node: Node, request: requests.Request) -> None:
        history, self._work_at = self._store.history, 0.0
        if request is requests.Request.ACCEPT:
            self._store.keep(
                replace(history, health=health.accept(history.health, node.topology), failures={})
            )
            self._journal.log(Event.HEALTHY, "The machine as it is now was accepted as the new baseline")
            self._journal.forget(Event.UNHEALTHY)
        else:
            self._agenda = schedule.open_round(self._agenda, history, time.monotonic(), requested=True)

    def _reconfigure(self) -> None:
        self._alarms.reconfig, old = False, self._config
        try:
            self._config = read_config()
        except Failure as failure:
            self._journal.log_once(Event.CONDOR_TROUBLE, f"{failure}; keeping the last settings")
        config, self._configured_at, self._work_at = self._config, time.monotonic(), 0.0
        self._published = publisher.reconfigured(self._published, time.monotonic())
        self._machine = replace(self._machine, job_dirs=config.job_dirs, load_sensitive=config.load_sensitive)
        self._agenda = replace(
            self._agenda, interval_s=config.knobs.interval, max_age_s=config.knobs.max_age, shared_at=0
        )
        if (config.knobs, config.problems) != (old.knobs, old.problems):
            self._announce(Event.CONFIGURED, "Reconfigured", old.problems)
        if (
            (config.knobs.interval, config.knobs.max_age) != (old.knobs.interval, old.knobs.max_age)
            and self._node
            and not (self._agenda.round or self._crash)
        ):
            self._agenda = self._resumed(self._node)

    def _announce(self, event: Event, what: str, known_problems: tuple[str, ...] = ()) -> None:
        knobs = self._config.knobs
        self._journal.directory = self._config.log_dir or knobs.state_dir
        age = f"{knobs.max_age} s" if knobs.max_age < math.inf else "never"
        settings = f"interval {knobs.interval} s, max age {age}, COREBENCH_STOCK {knobs.stock.value}"
        self._journal.log(event, f"{what}: {settings}, state in {knobs.state_dir}")
        for problem in self._config.problems:
            if problem not in known_problems:
                self._journal.log(Event.BAD_KNOB, problem)

    def _resumed(self, node: Node) -> planner.Agenda:
        return schedule.resume(self._agenda, self._store.history, node, time.monotonic(), time.time())
