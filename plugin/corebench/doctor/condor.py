"""Checks of the startd and the collector: why a node might get too few jobs, or none."""

from __future__ import annotations

from corebench import Failure
from corebench.condor.adtext import literal, plain
from corebench.condor.attributes import LAST_RUN, PREFIX, REPLACED, SCORE, STOCK
from corebench.condor.inspection import Inspection, Values
from corebench.condor.knobs import Stock
from corebench.condor.stock import is_valid
from corebench.condor.values import Scalar, positive
from corebench.doctor.facts import Facts
from corebench.doctor.verdicts import Finding, Fine, Unknown, Verdicts

UPDATE_GRACE_S = 15  # for an update that is on its way
DIFFERENT = 0.03


def startd(facts: Facts) -> Verdicts:
    if isinstance(facts.startd, Failure):
        remedy = (
            "Check `systemctl status condor`, that DAEMON_LIST has STARTD, and the MasterLog and StartLog."
        )
        yield Finding("no-startd", "The startd does not answer", str(facts.startd), remedy)
        return
    yield from _stock_figures(facts, facts.startd.slot)
    yield from _cpu_count(facts, facts.startd.slot)
    yield from _start(facts.startd)
    yield from _collector(facts, facts.startd.slot)


def _stock_figures(facts: Facts, slot: Values) -> Verdicts:
    invalid = [name for name in STOCK if slot.get(name) is not None and not is_valid(slot[name])]
    for name in invalid:
        remedy = (
            "Set COREBENCH_STOCK = repair, and run condor_reconfig."
            if facts.config.knobs.stock is Stock.LEAVE
            else "The daemon replaces it once it runs and has a result."
        )
        evidence = (
            f"{name} = {slot[name]}, which fails `{name} > 0`; HTCondor's benchmark overflows on fast CPUs"
        )
        yield Finding("invalid-stock", f"The startd advertises an invalid {name}", evidence, remedy)
    if not invalid:
        yield Fine(f"{slot[REPLACED]} replaced by ours" if slot.get(REPLACED) else "no invalid stock figure")


def _cpu_count(facts: Facts, slot: Values) -> Verdicts:
    node, offered = facts.local.node, int(positive(slot.get("TotalCpus")) or 0)
    threads = facts.config.count_threads
    unit, ours = ("threads", len(node.topology.cpus)) if threads else ("cores", len(node.topology.cores))
    # Our own shell's limits say nothing of the startd's.
    usable = min(ours, node.usable_count) if facts.local.daemon else ours
    count = facts.stock_count
    from_cpuinfo = count and (count.threads if threads else count.cores)
    # DetectedCpus counts threads whatever COUNT_HYPERTHREAD_CPUS says.
    detected = slot.get("DetectedCpus") if threads else from_cpuinfo
    if offered != detected or offered == usable:  # any other figure is the admin's choice
        yield Fine(f"the startd offers {offered} of {ours} {unit}")
        return
    if offered == ours:
        why = f"affinity, cpuset or quota leave it {usable}"
    elif count and offered == from_cpuinfo:
        why = f"sysfs shows {ours} {unit}; HTCondor reads /proc/cpuinfo, where {count.rule}"
    else:
        why = f"sysfs shows {ours} {unit}; OMP_NUM_THREADS in its environment, or hot-plug, would do that"
    remedy = f"Set `NUM_CPUS = {usable}`, and restart the startd."
    evidence = f"it offers {offered}, but {why}"
    yield Finding("cpu-count", "The startd offers the wrong number of CPUs", evidence, remedy)


def _start(seen: Inspection) -> Verdicts:
    known = {name.lower(): name for name in seen.slot}
    for blocker in seen.blockers:
        values = ", ".join(
            f"{known.get(name, name)} = {_shown(value)}" for name, value in blocker.ours.items()
        )
        misspelt = SCORE in seen.slot and [name for name in blocker.ours if name not in known]
        if misspelt and misspelt[0].startswith(PREFIX.lower()):
            remedy = f"We publish no attribute {misspelt[0]}; mend the name in START."
        elif blocker.outcome is None:
            remedy = "Write it as `(CLAUSE) =!= false`, so that jobs start while we have no figure."
        else:
            remedy = "If the node should take jobs as it is, loosen that clause of START."
        evidence = f"`{blocker.clause}` is {_shown(blocker.outcome)}, with {values}"
        yield Finding("start", "START refuses every job because of our attributes", evidence, remedy)
    if not seen.blockers:
        yield Fine("our attributes do not block START")


def _collector(facts: Facts, slot: Values) -> Verdicts:
    copy, score = facts.collector, positive(slot.get(SCORE))
    changed = max(positive(slot.get(LAST_RUN)) or 0, facts.startd_configured)
    if isinstance(copy, Failure):
        remedy = "Check COLLECTOR_HOST, and the way there."
        yield Finding("no-collector", "The collector does not answer", str(copy), remedy)
        return
    theirs = positive(copy.get(SCORE)) if copy else None
    if copy and (not score or (theirs and abs(theirs / score - 1) < DIFFERENT)):
        yield Fine("the collector is up to date")
    elif facts.now - changed < UPDATE_GRACE_S:
        yield Unknown("the collector's copy: the startd changed only seconds ago")
    else:
        differs = f"its {SCORE} is {_shown(theirs)}, and the startd's {score}"
        evidence = differs if copy else f"it has no {slot.get('Name')}"
        remedy = (
            "Look for failed updates in the StartLog and CollectorLog (ALLOW_ADVERTISE_STARTD, tokens), "
            "and for condor_update_machine_ad in our log. condor_reconfig makes the startd send an update."
        )
        yield Finding("collector-behind", "The collector lacks what the startd has", evidence, remedy)


def refusals(facts: Facts) -> Verdicts:
    if isinstance(facts.denials, Failure):
        yield Unknown(f"refused submit hosts: {facts.denials}")
        return
    host = (facts.submit_host or "").lower()
    denials = [
        denial
        for denial in facts.denials
        if not host or any(host in (name, name.partition(".")[0]) for name in denial.names)
    ]
    for denial in denials:
        yield Finding(
            "refused",
            f"The startd refuses claims from {denial.host}",
            f"the StartLog denies {denial.level} access to {denial.user}: {denial.reason}",
            f"If that is a submit host of yours, add {denial.user}/{denial.host} to ALLOW_{denial.level} "
            f"and keep it out of DENY_{denial.level}, then run condor_reconfig. "
            "No clause of the jobs' requirements is to blame.",
        )
    if host and not denials:
        test = f"condor_ping -type STARTD -name {facts.hardware.partition('|')[0]} DAEMON"
        yield Unknown(f"{host}: the StartLog has no refusal of it; on that host, try `{test}` as condor")
    elif not denials:
        yield Fine("no refused claims in the StartLog")


def _shown(value: Scalar) -> str:
    if isinstance(value, float):  # perhaps not finite
        return str(value)
    return literal(plain(value) if isinstance(value, str) else value)
