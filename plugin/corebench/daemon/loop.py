"""The daemon's one loop. It sleeps, looks and acts; the planner decides."""

from __future__ import annotations

import os
import random
import time
from dataclasses import replace
from pathlib import Path

import corebench
from corebench import Failure
from corebench.condor import attributes
from corebench.condor.config import Config, read_config
from corebench.daemon import planner
from corebench.daemon.alarms import STDOUT, Alarms
from corebench.daemon.attempt import attempt, log_attempt
from corebench.daemon.checkup import Checkup
from corebench.daemon.journal import Event, Journal
from corebench.daemon.keeper import Keeper
from corebench.daemon.publisher import Publisher
from corebench.history import health, hepscore, rolling
from corebench.history.contact import Notice, Request
from corebench.history.estimate import estimate, unmeasured_kinds
from corebench.history.evidence import Health
from corebench.history.results import History
from corebench.machine import activity
from corebench.machine.files import brief_list, format_list
from corebench.machine.node import describe_usable, identity, read_node
from corebench.machine.processes import started_s
from corebench.measure.guard import job_sandboxes

LOOK_S = 0.25
MAX_SLEEP_S = 15.0  # how soon hot-plug, a new cpuset, a clock step or an upgrade is noticed
RECONFIG_GAP_S = 1.0
CONFIG_RETRY_S = 30.0


def run_daemon(root: Path, alarms: Alarms, journal: Journal) -> None:
    Daemon(root, _first_config(alarms, journal), alarms, journal).run()


def _first_config(alarms: Alarms, journal: Journal) -> Config:
    """Without one we would not know what we may replace, so nothing is published until it reads."""
    while True:
        try:
            return read_config()
        except Failure as failure:
            journal.log_once(Event.CONDOR_TROUBLE, str(failure))
            alarms.sleep(CONFIG_RETRY_S)


class Daemon:
    def __init__(self, root: Path, config: Config, alarms: Alarms, journal: Journal) -> None:
        self._config, self._alarms, self._journal = config, alarms, journal
        self._since = started_s(root, os.getpid()) or 0.0
        self._configured_at = time.monotonic()
        self._node = read_node(root)
        self._publisher = Publisher(STDOUT, journal)
        self._keeper = Keeper(config.knobs.state_dir, identity(self._node), journal, History())
        self._agenda = planner.Agenda(0.0)
        self._checkup, self._review_at = Checkup(journal), self._configured_at + config.knobs.interval
        self._built: tuple[object, attributes.Ad] | None = None

    def run(self) -> None:
        self._announce(Event.STARTED, f"htcondor-corebench {corebench.__version__} started")
        self._keeper.claim()
        self._agenda = self._resumed()
        while True:
            self._post(self._publish())
            self._sleep()
            self._follow_changes()
            if time.monotonic() >= self._publisher.talk_due:
                self._publisher.talk_to_startd(self._config)
            elif self._keeper.may_measure and time.monotonic() >= self._agenda.due:
                self._step()

    @property
    def _offered(self) -> int:
        """NUM_CPUS takes effect only when the startd starts, so the startd's own word comes first."""
        slots = self._publisher.lookout.slots
        return (slots.cpus if slots else None) or self._config.num_cpus or max(1, self._node.usable_count)

    def _step(self) -> None:
        config, history = self._config, self._keeper.history
        self._agenda = agenda = planner.open_round(self._agenda, history, time.monotonic())
        assert agenda.round
        seen = activity.watch(self._node.root, self._node.limits.quotas, LOOK_S)
        view = planner.View(
            self._node, seen, self._offered, bool(job_sandboxes(config.job_dirs)), config.load_sensitive
        )
        run = planner.choose(agenda, history, view)
        if run is None:
            now, chance = time.monotonic(), random.random()
            self._agenda = planner.after_look(agenda, history, view, now, config.knobs.interval, chance)
            # On a full node no round ends, but CPUs can still be lost.
            if not self._agenda.round or (now >= self._review_at and not agenda.round.finished):
                self._review(agenda.round)
            return
        done = attempt(run, view, agenda.round.number, job_dirs=config.job_dirs)
        self._agenda = planner.after_run(agenda, run, done.rejection, done.cpu_s, time.monotonic())
        if done.results:
            self._keeper.keep(rolling.add(history, done.results, self._node.topology))
            if agenda.round.requested:
                self._publisher.hurry()
        log_attempt(self._journal, done)

    def _review(self, round_: planner.Round) -> None:
        history = self._keeper.history
        results = [result for result in history.results if result.stamp.round == round_.number]
        self._keep_health(self._checkup.review(history.health, results, round_.wrong, self._node))
        self._review_at = time.monotonic() + self._config.knobs.interval

    def _keep_health(self, found: Health) -> None:
        if found != self._keeper.history.health:
            self._keeper.keep(replace(self._keeper.history, health=found))

    def _publish(self) -> attributes.Ad:
        history, failing, node = self._keeper.history, self._agenda.failing, self._node
        facts = (history, node, self._offered, failing)
        if self._built is None or self._built[0] != facts:  # estimating takes milliseconds on a large node
            scores = estimate(history, node, self._offered)
            status = attributes.status_of(scores, failing)
            ailment = health.reason(history.health, node.topology)
            self._built = facts, attributes.build(node, scores, status, ailment)
        self._publisher.publish(self._built[1], self._imported(), self._config)
        return self._built[1]

    def _imported(self) -> hepscore.Imported | None:
        store = self._keeper.store
        imported = hepscore.load(store.directory) if self._config.knobs.publish_hepscore else None
        return imported if imported and imported.fits(store.hardware, self._node.topology) else None

    def _post(self, ad: attributes.Ad) -> None:
        agenda = self._agenda
        notice = Notice(
            pid=os.getpid(),
            since=self._since,
            status=str(ad.values[attributes.STATUS]),
            waiting_for=agenda.waiting_for,
            next_round=None if agenda.round else round(time.time() - time.monotonic() + agenda.due),
            offered=self._offered,
            usable=format_list(self._node.usable),
            usable_count=self._node.usable_count,
            replaced=str(self._publisher.repair.values.get(attributes.REPLACED, "")),
        )
        self._keeper.post(notice)

    def _sleep(self) -> None:
        agenda, now = self._agenda, time.monotonic()
        wakes = [now + MAX_SLEEP_S, self._publisher.due]
        if self._keeper.may_measure:
            wakes.append(agenda.due)
        if self._alarms.reconfig:
            wakes.append(self._configured_at + RECONFIG_GAP_S)
        requests = self._alarms.sleep(min(wakes) - now, self._keeper.requests)
        if Request.ACCEPT.value in requests:
            self._keep_health(self._checkup.accept(self._keeper.history.health, self._node))
        if Request.MEASURE.value in requests:
            self._agenda = planner.open_round(agenda, self._keeper.history, time.monotonic(), requested=True)

    def _follow_changes(self) -> None:
        if self._alarms.reconfig and time.monotonic() >= self._configured_at + RECONFIG_GAP_S:
            self._reconfigure()
        old, self._node = self._node, read_node(self._node.root, self._node)
        hardware = self._keeper.store.hardware if self._node is old else identity(self._node)
        if (self._node.usable, self._node.usable_count) != (old.usable, old.usable_count):
            online = brief_list(self._node.topology.cpus)
            message = f"Online now: CPU {online}; usable: {describe_usable(self._node)}"
            self._journal.log(Event.CPUS_CHANGED, message, cpu=format_list(self._node.usable))
        same_hardware = hardware == self._keeper.store.hardware
        if not same_hardware or self._config.knobs.state_dir != self._keeper.store.directory:
            self._keeper.release()
            history = self._keeper.history if same_hardware else History()
            self._keeper = Keeper(self._config.knobs.state_dir, hardware, self._journal, history)
        self._keeper.claim()
        if self._node is not old and unmeasured_kinds(self._keeper.history, self._node):
            self._agenda = replace(self._agenda, due=time.monotonic())

    def _reconfigure(self) -> None:
        self._alarms.reconfig = False
        old = self._config
        try:
            self._config = read_config()
        except Failure as failure:
            self._journal.log_once(Event.CONDOR_TROUBLE, f"{failure}; keeping the last settings")
        self._configured_at = time.monotonic()
        self._publisher.reconfigured()
        if (self._config.knobs, self._config.problems) != (old.knobs, old.problems):
            self._announce(Event.CONFIGURED, "Reconfigured", old.problems)
        if self._config.knobs.interval != old.knobs.interval and not self._agenda.round:
            self._agenda = replace(self._agenda, due=self._resumed().due)

    def _announce(self, event: Event, what: str, known_problems: tuple[str, ...] = ()) -> None:
        knobs = self._config.knobs
        self._journal.directory = self._config.log_dir or knobs.state_dir
        settings = f"interval {knobs.interval} s, stock {knobs.stock.value}, state in {knobs.state_dir}"
        self._journal.log(event, f"{what}: {settings}")
        for problem in self._config.problems:
            if problem not in known_problems:
                self._journal.log(Event.BAD_KNOB, problem)

    def _resumed(self) -> planner.Agenda:
        interval_s = self._config.knobs.interval
        return planner.resume(self._keeper.history, self._node, time.monotonic(), time.time(), interval_s)
