"""Each command on usual and on tenfold input, with a real collector. Runs inside tests/sandbox."""

import json
import os
import random
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.tools import table, timed
from corebench.machine.node import host_name, identity, read_node
from corebench.machine.sysfs import HOST
from corebench.process import started_s
from corebench.state.directory import save
from tests import fakes
from tests.system.pool import COMMAND, Pool, install, sh, stock, until

WORK = Path(tempfile.mkdtemp())


def row(label, ours, peer=None, repeats=5):
    turns = [
        [timed(command, keep=False) for command in filter(None, [[COMMAND, *ours], peer])]
        for _ in range(repeats)
    ]
    wall = [median(outcome.wall_s for outcome in outcomes) for outcomes in zip(*turns)]
    beside = f"`{peer[0]}` {wall[1]:.2f} s ({wall[0] / wall[1]:.2f} of it)" if peer else ""
    print(cells := [label, f"{wall[0]:.2f} s", f"{turns[-1][0].peak_mb:.0f} MB", beside], file=sys.stderr)
    return cells


def template(text, **changes):
    """A real ad, with some values to be filled in."""
    kept = [line for line in text.splitlines() if line and line.split(" ")[0] not in changes]
    lines = [line.replace("%", "%%") for line in kept] + [
        f"{name} = {value}" for name, value in changes.items()
    ]
    return "\n".join(sorted(lines, key=str.lower)) + "\n"


def pools(pool, slot):
    chance = random.Random(1)
    for layout in ("partitionable", "static"):
        pool.stop()
        pool.start("DAEMON_LIST = MASTER COLLECTOR STARTD\nCLASSAD_LIFETIME = 9999\n" + stock(), ours=False)
        values = {
            "Name": '"slot%(slot)s@m%(n)d"',
            "Machine": '"m%(n)d"',
            "SlotID": "%(id)d",
            "DynamicSlot": "%(dynamic)s",
        }
        text = template(slot, CoreBenchScore="%(score)f", MyAddress='"<127.0.0.1:1>"', **values)
        done, dump = 0, WORK / "slots"
        dump.write_text("")
        for machines in (1000, 10_000):
            with open(WORK / "more", "w") as more:
                for n in range(done, machines):
                    score = chance.gauss(70, 3)
                    for k in range(10):
                        dynamic = layout == "partitionable" and k > 0
                        number = k + 1 if layout == "static" else 1
                        facts = {
                            "n": n,
                            "id": number,
                            "slot": f"1_{k}" if dynamic else number,
                            "dynamic": dynamic,
                        }
                        more.write(text % {**facts, "score": score} + "\n")
            done = machines
            sh(
                "sh",
                "-c",
                f"cat {WORK}/more >>{dump}; condor_advertise -multiple -tcp UPDATE_STARTD_AD {WORK}/more",
            )
            until(
                lambda machines=machines: json.loads(sh(COMMAND, "pool", "--json"))["machines"] == machines,
                120,
                2,
            )
            yield row(
                f"`pool`, {machines:,} machines, {10 * machines:,} {layout} slots",
                ["pool"],
                ["condor_status"],
                5 if machines == 1000 else 3,
            )
            if layout == "static":
                yield row(f"`pool --json`, {machines:,} machines", ["pool", "--json"], repeats=3)
                yield row(
                    f"`pool --ads`, {dump.stat().st_size / 1e6:.0f} MB", ["pool", "--ads", dump], repeats=1
                )


def histories(record):
    values = {"ClusterId": "%(n)d", "Owner": '"user%(owner)d"', "GlobalJobId": '"worker#%(n)d.0#1800000000"'}
    values |= dict.fromkeys(("RemoteWallClockTime", "LastRemoteWallClockTime"), "%(wall)d.0")
    values |= dict.fromkeys(("RemoteUserCpu", "CumulativeRemoteUserCpu"), "%(cpu)d.0")
    text = template(
        record, MachineAttrCoreBenchModel0='"Model %(model)d"', JobBatchName='"batch %(batch)d"', **values
    )
    names = ["ClusterId", "ProcId", "Owner", "RequestCpus", "RemoteUserCpu", "RemoteWallClockTime"]
    for count in (100_000, 1_000_000):
        for part in range(count // 100_000):  # in rotated files, as a schedd keeps it
            with open("/var/spool/condor/history" + (f".2026010{part}T000000" if part else ""), "w") as file:
                for n in range(100_000 * part + 1, 100_000 * part + 100_001):
                    file.write(
                        text
                        % {
                            "n": n,
                            "owner": n % 200,
                            "wall": 100 + n % 9999,
                            "cpu": n % 7919,
                            "model": n % 7,
                            "batch": n // 5000,
                        }
                    )
                    file.write(
                        f'*** Offset = 0 ClusterId = {n} ProcId = 0 Owner = "user" CompletionDate = 1\n'
                    )
        repeats, peer = 3 if count == 100_000 else 1, ["condor_history", "-af", *names]
        yield row(f"`jobs --history`, {count:,} records", ["jobs", "--history"], peer, repeats)
        assert sh("condor_history", count, "-limit", 1, "-af", "ClusterId") == str(count)
        if count == 100_000:
            yield row(f"`jobs --history --json`, {count:,}", ["jobs", "--history", "--json"], repeats=3)
            yield row(f"`jobs --history --csv`, {count:,}", ["jobs", "--history", "--csv"], repeats=3)
            file = "/var/spool/condor/history"
            yield row(
                f"`jobs --ads`, {count:,}", ["jobs", "--ads", file], [*peer[:1], "-file", file, *peer[1:]], 3
            )
        oldest = "1.0" if count == 100_000 else "100001.0"  # the first of the first rotated file
        yield row(f"`estimate`, the oldest of {count:,}", ["estimate", oldest], repeats=repeats)
        yield row(f"`validate`, {count:,}", ["validate"], repeats=repeats)


def nodes():
    for threads in (64, 512):
        tree = fakes.sysfs(WORK / str(threads), fakes.cores(threads // 2, 2))
        yield row(f"`topology`, {threads} CPUs", ["topology", "--explain", "--sysroot", tree])
        sh("mount", "--bind", tree / "sys/devices/system/cpu", "/sys/devices/system/cpu")
        node = read_node(HOST)
        results = [fakes.result(1 + n // 4, core[:1], 100) for n, core in enumerate(node.topology.cores)]
        save(tree, identity(node), fakes.History(tuple(results)))
        notice = {
            "host": host_name(),
            "pid": os.getpid(),
            "since": started_s(HOST, os.getpid()),
        }  # or `status` reports a failure
        fakes.write(
            tree,
            {
                "daemon.json": json.dumps(
                    {**notice, "offered": threads, "usable": f"0-{threads - 1}", "usable_count": threads}
                )
            },
        )
        for command in (["status"], ["status", "--prometheus"], ["trend"]):
            yield row(f"`{' '.join(command)}`, {threads} CPUs", [*command, "--state-dir", tree])
        sh("umount", "/sys/devices/system/cpu")


def main(parts):
    install()
    pool = Pool().start(stock() + sh(COMMAND, "config", "--schedd"))
    pool.measured()
    cluster = pool.submit("executable = /bin/sleep\narguments = 2")
    record = until(lambda: sh("condor_history", cluster, "-long"))
    slot = re.sub(
        r"(?m)^(LastHeardFrom|Updates\w+) .*\n",
        "",
        sh("condor_status", "-long", "-constraint", "PartitionableSlot") + "\n",
    )
    rows = [row("`doctor`", ["doctor"]), row("`config`", ["config"]), *nodes()] if "node" in parts else []
    rows += histories(record) if "jobs" in parts else []
    rows += pools(pool, slot) if "pool" in parts else []
    pool.stop()
    table(["Command", "Time", "Largest process", "Beside"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["node", "jobs", "pool"])
