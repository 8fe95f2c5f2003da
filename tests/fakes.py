"""Hardware that we lack: sysfs trees, nodes and results made to order."""

from dataclasses import replace
from pathlib import Path

from corebench.condor import attributes
from corebench.condor.config import from_settings
from corebench.condor.knobs import Knobs
from corebench.machine.cgroups import Limits
from corebench.machine.node import Node
from corebench.machine.sysfs import CPU_DIR, format_list
from corebench.machine.topology import Kind, Topology
from corebench.measure.results import Mode, Origin, Result, Sample, Stamp
from corebench.measure.score import Speed
from corebench.state.history import History, add

SOFTWARE = "Python 3.9, numpy 1.20.1"


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return root


def sysfs(root, cores, package=lambda core: 0, khz=None, online=None):
    cpus = [cpu for core in cores for cpu in core]
    files = {"online": format_list(cpus if online is None else online), "present": format_list(cpus)}
    for core in cores:
        for cpu in core:
            files[f"cpu{cpu}/topology/thread_siblings_list"] = format_list(core)
            files[f"cpu{cpu}/topology/physical_package_id"] = package(core)
            if khz:
                files[f"cpu{cpu}/cpufreq/cpuinfo_max_freq"] = khz(core)
    write(root / CPU_DIR, files)
    return root


def cores(count, threads=1, first=0):
    return tuple(tuple(range(first + n * threads, first + (n + 1) * threads)) for n in range(count))


def node(*kinds, limits=None, model="Test CPU"):
    """Each argument is the cores of one kind, the fastest first."""
    made = tuple(
        Kind(f"kind{n}", group, model, {cpu: 5_000_000 >> n for core in group for cpu in core})
        for n, group in enumerate(kinds)
    )
    every = tuple(sorted(core for group in kinds for core in group))
    package = tuple(cpu for core in every for cpu in core)
    return Node(Path("/nonexistent"), Topology(every, (package,), made), limits or Limits())


def sample(score):
    return Sample(Speed(*[score / 100] * 4), 0.001)


def result(number, cpus, score, mode=Mode.LONE, occupancy=0.0, origin=Origin.ROUND, software=SOFTWARE):
    stamp = Stamp(number, 1_000_000 + 900 * number, origin)
    return Result(mode, stamp, occupancy, software, {cpu: sample(score) for cpu in cpus})


def history_of(machine, *results, start=None):
    found = start or History()
    for each in results:
        found = add(found, [each], machine.topology)
    return found


def config(**changes):
    """As condor_config's defaults give it. Knobs are named as in Knobs."""
    ours = {name: changes.pop(name) for name in Knobs.__annotations__.keys() & changes.keys()}
    settings = {"UPDATE_INTERVAL": "300", "RunBenchmarks": "LastBenchmark == 0"}
    found = from_settings(settings.keys(), lambda name: settings.get(name, ""))
    return replace(found, knobs=replace(found.knobs, **ours), **changes)


def slot(name, score, **others):
    """A machine's first slot, as the values of its attributes. None leaves one out."""
    ad = {
        "MyType": "Machine",
        "Name": f"slot1@{name}",
        "Machine": name,
        "SlotID": 1,
        "TotalCpus": 8.0,
        "DetectedCpus": 8,
        "KFlops": 5_000_000,
        "CoreBenchScore": score,
        "CoreBenchStatus": "ok",
        "CoreBenchThreads": 8,
        "CoreBenchCores": 4,
        "CoreBenchKinds": [{"Model": "Test CPU", "Score": score}],
        **others,
    }
    return {name: value for name, value in ad.items() if value is not None}


def long_text(ads):
    """As -long prints them."""
    return "".join(
        attributes.lines(dict(sorted(ad.items(), key=lambda item: item[0].lower()))) + "\n" for ad in ads
    )


def hepscore_report(
    score=2972.0, cpus=256, threads=2, model="Test CPU", status="success", name="HEPscore23", used=None
):
    return {
        "host": {"HW": {"CPU": {"CPU_Model": model, "CPU_num": cpus, "Threads_per_core": threads}}},
        "suite": {"flags": {"ncores": used}},
        "profiles": {"hepscore": {"score": score, "status": status, "settings": {"name": name}}},
    }
