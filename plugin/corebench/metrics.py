"""Our metrics for Prometheus, in its text format. Pure.

No series is per CPU, and none of the pool's is per machine, so their number does not grow with either.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from corebench import __version__
from corebench.condor import attributes
from corebench.state.status import Status
from corebench.text import escaped

if TYPE_CHECKING:
    from corebench.pool.report import Report

PREFIX = "corebench_"
MAX_MODELS, MAX_LABEL_CHARS = 40, 300

# All are gauges.
OF_NODE = {
    "up": "1 while the daemon runs, 0 once it has stopped. If it is killed, only the heartbeat tells",
    "heartbeat_timestamp_seconds": "When the daemon was last alive. It renews this at least every 5 minutes",
    "info": "Always 1. Its label is the version of htcondor-corebench",
    "status": "1 for the current value of CoreBenchStatus, and 0 for the others",
    "healthy": "CoreBenchHealthy, as 1 or 0",
    "score": "CoreBenchScore: the speed of one CPU on the full node. The reference core scores 100",
    "node_score": "CoreBenchNodeScore: the total of all CPUs that the startd offers",
    "peak_score": "CoreBenchPeakScore: the speed of one idle core",
    "load_measured": "CoreBenchLoadMeasured, as 1 or 0",
    "spread_ratio": "CoreBenchSpread: the relative uncertainty of the scores",
    "memory_bandwidth_bytes_per_second": "CoreBenchMemoryMBps, in bytes",
    "threads": "CoreBenchThreads",
    "cores": "CoreBenchCores",
    "last_result_timestamp_seconds": "CoreBenchLastRun: the time of the newest result",
    "change_ratio": "CoreBenchChange: the latest lasting change in speed. Its label is CoreBenchChangeReason",
    "change_timestamp_seconds": "CoreBenchChangeTime: when that change began",
}
OF_POOL = {
    "pool_machines": "Machines in the collector",
    "pool_scored_machines": "Machines with a valid score",
    "pool_provisional_machines": "Those of them whose score is provisional",
    "pool_cpus": "CPUs of the machines with a valid score",
    "pool_capacity_cores": "What those CPUs are worth, in reference cores",
    "pool_min_decile_score": "MinDecile: the score that the slowest tenth of the machines do not exceed",
    "pool_attention_machines": "Machines that need a look, for each kind of concern",
    "pool_model_machines": "Machines of each CPU model",
    "pool_model_score": "The slowest, median and fastest score of each CPU model",
    "pool_changed_machines": "Machines of each CPU model whose latest lasting change had this reason",
    "pool_change_ratio": "The median size of those changes",
}

Series = tuple[str, Mapping[str, object], Any]  # name, labels, and a number or None


def of_node(values: Mapping[str, Any], offered: int, alive_at: float | None) -> str:
    """`values` are the ad's. `alive_at` is None if no daemon runs."""
    status = values.get(attributes.STATUS) if alive_at else Status.STALE
    measured = {"model": values.get(attributes.MODEL), "method": values.get(attributes.METHOD_ID)}
    alike = {**measured, "threads": values.get(attributes.THREADS), "cpus": offered}
    mbps = values.get(attributes.MEMORY)
    series: list[Series] = [
        ("up", {}, alive_at is not None),
        ("heartbeat_timestamp_seconds", {}, alive_at and int(alive_at)),
        ("info", {"version": __version__}, 1),
        *(("status", {"status": each.value}, each == status) for each in Status),
        ("healthy", {}, values.get(attributes.HEALTHY)),
        ("score", alike, values.get(attributes.SCORE)),
        ("node_score", measured, values.get(attributes.NODE_SCORE)),
        ("peak_score", measured, values.get(attributes.PEAK_SCORE)),
        ("load_measured", {}, values.get(attributes.LOAD_MEASURED)),
        ("spread_ratio", {}, values.get(attributes.SPREAD)),
        ("memory_bandwidth_bytes_per_second", {}, mbps and mbps * 10**6),
        ("threads", {}, values.get(attributes.THREADS)),
        ("cores", {}, values.get(attributes.CORES)),
        ("last_result_timestamp_seconds", {}, values.get(attributes.LAST_RUN)),
        ("change_ratio", {"reason": values.get(attributes.CHANGE_REASON)}, values.get(attributes.CHANGE)),
        ("change_timestamp_seconds", {}, values.get(attributes.CHANGE_TIME)),
    ]
    return written(OF_NODE, series)


def of_pool(report: Report) -> str:
    return written(OF_POOL, _pool_series(report))


def _pool_series(report: Report) -> Iterator[Series]:
    yield "pool_machines", {}, report.seen
    yield "pool_scored_machines", {}, report.machines
    yield "pool_provisional_machines", {}, report.provisional
    yield "pool_cpus", {}, report.cpus
    yield "pool_capacity_cores", {}, report.capacity
    yield "pool_min_decile_score", {"method": report.method}, report.min_decile
    for kind, machines in Counter(concern.kind for concern in report.attention).items():
        yield "pool_attention_machines", {"concern": kind}, machines
    for model in sorted(report.models, key=lambda each: -each.machines)[:MAX_MODELS]:
        labels = {"model": model.model, "method": model.method}
        yield "pool_model_machines", labels, model.machines
        for rank in ("slowest", "median", "fastest"):
            yield "pool_model_score", {**labels, "rank": rank}, getattr(model, rank)
    for group in report.changes[:MAX_MODELS]:
        labels = {"model": group.model, "method": group.method, "reason": group.reason}
        labels["direction"] = "slower" if group.change < 0 else "faster"
        yield "pool_changed_machines", labels, group.machines
        yield "pool_change_ratio", labels, group.change


def written(table: Mapping[str, str], series: Iterable[Series]) -> str:
    """What is not known is left out. So is a repeated series, for which Prometheus would refuse them all."""
    families: dict[str, dict[str, Any]] = {name: {} for name in table}
    for name, labels, value in series:
        if isinstance(value, (int, float)):
            pairs = ",".join(f'{label}="{_label(text)}"' for label, text in labels.items() if text)
            families[name].setdefault(f"{{{pairs}}}" if pairs else "", value + 0)  # True becomes 1
    return "".join(
        f"# HELP {PREFIX}{name} {table[name]}.\n# TYPE {PREFIX}{name} gauge\n"
        + "".join(f"{PREFIX}{name}{labels} {value}\n" for labels, value in family.items())
        for name, family in families.items()
        if family
    )


def _label(text: object) -> str:
    return escaped(str(text)[:MAX_LABEL_CHARS]).replace("\\", "\\\\").replace('"', '\\"')
