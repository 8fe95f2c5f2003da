"""Benchmark jobs, estimates and accounting, with a real schedd, negotiator and collector."""

import json
from pathlib import Path

import pytest

from corebench.condor import attributes, bindings
from corebench.condor.snippets import NOT_SET, UNRESTRICTED
from corebench.measure.score import METHOD
from corebench.pool import benchmark_jobs, updater
from tests import fakes
from tests.system.advice import doctor, paste
from tests.system.pool import COMMAND, SLEEPER, alive, script, sh, stock, until

BENCHMARK = "executable = /bin/sleep\narguments = 2\n+BenchmarkJob = True"
BUSY = 'exec python3 -c "import time\nwhile time.process_time() < $1: sum(range(99999))"'
# Without cgroups, HTCondor knows a job's CPU time only as of its last snapshot.
SNAPSHOTS = "PID_SNAPSHOT_INTERVAL = 1\nPROCD_MAX_SNAPSHOT_INTERVAL = 1\n"


def scored(score, method=METHOD):
    """Config for a startd of known speed."""
    values = {"CoreBenchScore": score, "CoreBenchPeakScore": score, "CoreBenchMethod": method}
    return attributes.lines(values) + f"STARTD_ATTRS = {' '.join(values)}\n"


def advertise(scores, **others):
    facts = {"MyAddress": "<127.0.0.1:1>", "Arch": "X86_64", "OpSys": "LINUX", "HasFileTransfer": True}
    facts |= {"Memory": 1000, "Disk": 10**9, "Cpus": 8, "Requirements": True, **others}
    facts["CondorVersion"] = sh("condor_version").splitlines()[0]  # from 25 on, jobs ask for it
    text = fakes.long_text(fakes.slot(name, score, **facts) for name, score in scores.items())
    sh("condor_advertise", "-multiple", "UPDATE_STARTD_AD", input=text)


def withdraw(name):
    query = f'MyType = "Query"\nTargetType = "Machine"\nRequirements = Machine == "{name}"\n'
    sh("condor_advertise", "INVALIDATE_STARTD_ADS", input=query)


def report(*arguments):
    return json.loads(sh(COMMAND, *arguments, "--json", user="alice"))


def test_benchmark_jobs_run_only_on_the_slowest_tenth_and_follow_it(pool):
    def settles(cluster, value, reason=benchmark_jobs.FOUND):
        expected = {"MinDecile": value, "MinDecileReason": reason, "JobStatus": 1}
        until(
            lambda: (jobs := pool.jobs(cluster, *expected)) and all(job == expected for job in jobs), pause=1
        )

    pool.start(stock() + "MASTER_SCHEDD_BACKOFF_CONSTANT = 1", ours=False)
    plain = pool.submit(f"{SLEEPER}\nhold = true")
    pool.reconfigure(sh(COMMAND, "config", "--schedd"))
    sh("condor_restart", "-schedd")
    until(lambda: pool.process("condor_corebench updater"))
    late = pool.submit(f"{BENCHMARK}\nmax_idle = 1", 2)
    settles(late, None, benchmark_jobs.NO_SCORES)
    assert benchmark_jobs.NO_SCORES in sh("condor_q", "-better-analyze", late)
    assert "MinDecile" not in sh("condor_q", "-long", plain)
    assert sh("condor_q", late, "-af:r", "Requirements").count("<= MY.MinDecile") == 1

    advertise({f"fast{n}": 100.0 for n in range(7)})
    settles(late, 100)
    advertise({"slow": 30.0})
    advertise({"dead": 5.0}, CoreBenchStatus="stale")
    advertise({"big": 120.0}, Memory=10**7)
    settles(late, 30)
    pool.reconfigure(scored(50))
    big = pool.submit(f"{BENCHMARK}\nrequest_memory = 5000000")
    settles(big, 120)
    until(lambda: report("pool")["machines"] == 10)
    assert report("pool")["min_decile"] == 30
    assert report("pool", "--constraint", "Memory > 5000000")["machines"] == 1
    for style in ("-long", "-json"):
        Path("/tmp/slots").write_text(sh("condor_status", style))
        assert report("pool", "--ads", "/tmp/slots") == report("pool")

    ordinary = pool.submit("executable = /bin/true")
    until(lambda: sh("condor_history", ordinary, "-af", "ClusterId"))  # the negotiator has passed ours by
    advertise({"slow": 30.5})
    settles(late, 30.5)
    withdraw("slow")
    finished = until(
        lambda: len(rows := sh("condor_history", late, "-af", "MinDecile").split()) == 2 and rows, 60, 1
    )
    assert list(map(float, finished)) == [50, 50]

    found = report("estimate", f"{late}.1")
    assert (found["score"], found["scores"]["fastest"], found["max_runtime_s"]) == (50, 120, 60)
    pool.process("condor_collector").kill()
    settles(big, 120, benchmark_jobs.NO_COLLECTOR)


def test_in_a_roll_out_a_low_score_of_the_other_method_is_not_the_slowest_tenth(pool):
    pool.start(f"{stock()}{scored(50, 'cb2')}{sh(COMMAND, 'config', '--schedd')}", ours=False)
    advertise({f"new{n}": 60.0 for n in range(3)}, CoreBenchMethod=METHOD)
    advertise({"old": 20.0}, CoreBenchMethod="cb2")
    until(lambda: report("pool")["machines"] == 5)
    assert (report("pool")["min_decile"], report("pool")["other_methods"]) == (60, {"cb2": 2})
    cluster = pool.submit(f"{BENCHMARK}\nrank = -CoreBenchScore")
    until(lambda: pool.jobs(cluster, "MinDecile") == [{"MinDecile": 60}], pause=1)
    ordinary = pool.submit("executable = /bin/true")
    until(lambda: sh("condor_history", ordinary, "-af", "ClusterId"))  # the negotiator has passed ours by
    assert pool.jobs(cluster, "JobStatus", "NumJobStarts") == [{"JobStatus": 1, "NumJobStarts": 0}]

    pool.reconfigure(scored(60))
    until(lambda: sh("condor_history", cluster, "-af", "MinDecile") == "60.0", 60, 1)
    found = report("estimate", cluster)
    assert (found["method"], found["scores"]["slowest"], found["max_runtime_s"]) == (METHOD, 60, None)


def access_point(pool, config=""):
    pool.start(f"{stock()}{scored(50)}{sh(COMMAND, 'config', '--schedd')}\n{config}", ours=False)
    until(lambda: sh("condor_q", "-totals", check=False) and report("pool")["machines"], pause=1)
    return pool


def test_no_job_and_no_owner_holds_up_the_updater(pool):
    access_point(pool)
    circular = pool.submit(f"{BENCHMARK}\nhold = true\nrequest_cpus = RequestCpus*2")
    many = pool.submit(f"{BENCHMARK}\nhold = true", 2 * updater.BATCH + 10)
    other = pool.submit(f"{BENCHMARK}\nhold = true", user="bob")
    until(lambda: pool.jobs(other, "MinDecile") == [{"MinDecile": 50}], pause=1)
    until(lambda: {job["MinDecile"] for job in pool.jobs(many, "MinDecile")} == {50}, 60, 2)
    [job] = pool.jobs(circular, "MinDecile", "MinDecileReason")
    assert len(report("jobs", "--constraint", f"ClusterId != {many}")["jobs"]) == 2
    assert job["MinDecile"] is None and job["MinDecileReason"] != NOT_SET
    advertise({"slow": 30.0})
    until(lambda: set(sh("condor_q", "-all", many, other, "-af", "MinDecile").split()) == {"30.0"}, 120, 2)


def test_a_job_that_leaves_during_a_pass_costs_no_other_its_edit(pool):
    def leaving(_):
        """The updater's own pass, with a job removed between its reading and its writing."""
        import htcondor2

        def decide(*arguments, real=benchmark_jobs.Offers.decide):
            sh("condor_rm", f"{cluster}.3")
            until(lambda: len(pool.jobs(cluster, "ProcId")) == 8)
            return real(*arguments)

        benchmark_jobs.Offers.decide = decide
        return updater.update(htcondor2, updater.Pass(), looking_over=False)

    cluster = access_point(pool, "SCHEDD_CRON_JOBLIST =").submit(f"{BENCHMARK}\nhold = true", 9)
    done = bindings.call("make a pass", leaving, 60)
    assert not done.problems
    assert pool.jobs(cluster, "MinDecile") == [{"MinDecile": 50}] * 8


def test_a_list_of_transforms_without_ours_is_reported_to_the_user_and_the_admin(pool):
    def submitted(more):
        text = f"{SLEEPER}\n+BenchmarkJob = True\n{more}\nqueue 2"
        return sh("sh", "-c", "condor_submit 2>&1", input=text, user="alice", cwd="/home/alice")

    access_point(pool)
    assert "any machine" not in submitted("hold = true") + submitted("hold = true\nmax_idle = 1")
    pool.reconfigure("JOB_TRANSFORM_NAMES = Site")
    until(lambda: "JOB_TRANSFORM_NAMES does not include CoreBench" in pool.log())
    assert UNRESTRICTED in " ".join(submitted("").split())
    until(lambda: pool.jobs(3, "MinDecileReason") == [{"MinDecileReason": UNRESTRICTED}] * 2)
    job = until(lambda: pool.process("sleep 6000"))
    paste("no-transform")
    assert "no-transform" not in doctor() and "any machine" not in submitted("hold = true")
    assert alive(job)


def test_each_kind_of_real_job_here_and_from_another_schedd(pool):
    access_point(pool, "NUM_CPUS = 4\nSCHEDD_NAME = ap@worker")
    Path("/home/alice/dag").write_text("JOB one one.sub\n")
    Path("/home/alice/one.sub").write_text(
        "executable = /bin/sleep\narguments = 2\n+A = B\n+B = 2\nrequest_cpus = A\nqueue\n"
    )
    sh("condor_submit_dag", "dag", user="alice", cwd="/home/alice")
    held = pool.submit(f"{SLEEPER}\n+A = B\n+B = 3\nrequest_cpus = A\nhold = true")
    until(lambda: len(sh("condor_history", "-af", "ClusterId").split()) == 2, 90, pause=2)
    found = report("jobs", "alice", "--since", "1h")
    assert [(job["cpus"], job["unknown_because"]) for job in found["jobs"]] == [
        (3, "not-run"),
        (1, "no-slot"),
        (2, None),
    ]
    assert found["jobs"][0]["id"] == f"{held}.0"
    name = until(lambda: sh("condor_status", "-schedd", "-af", "Name"))
    assert report("jobs", "--since", "1h", "--name", name, "--pool", "127.0.0.1") == found
    assert report("estimate", found["jobs"][2]["id"], "--name", name)["max_runtime_s"] == 60
    Path("/tmp/jobs.cpf").write_text(sh(COMMAND, "config", "--print-format", "jobs") + "\n")
    for tool, cells in (("condor_q -all", [["3", "?"]]), ("condor_history", [["1", "?"], ["2", "0.0"]])):
        rows = [line.split() for line in sh(*tool.split(), "-pr", "/tmp/jobs.cpf").splitlines()]
        assert [[row[3], row[6]] for row in rows if "alice" in row] == cells


def test_a_real_parallel_job_and_a_real_routed_one(pool):
    config = f"""{SNAPSHOTS}NUM_CPUS = 5
        DedicatedScheduler = "DedicatedScheduler@$(FULL_HOSTNAME)"
        STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler
        DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
        JOB_ROUTER_POLLING_PERIOD = 1
        JOB_ROUTER_ROUTE_NAMES = Here
        JOB_ROUTER_ROUTE_Here @=end
            UNIVERSE vanilla
            REQUIREMENTS Route
            SET Requirements true
        @end"""
    access_point(pool, config)
    # If the first node ended last, HTCondor would record its CPU time alone.
    busy = script("/usr/local/bin/busy", f'[ "$_CONDOR_PROCNO" = 0 ] && set 7 || set 12; {BUSY}')
    work = f"executable = {busy}\n"
    nodes = 'universe = parallel\nmachine_count = 2\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"'
    parallel = pool.submit(f"{work}{nodes}\nrequest_cpus = 2")
    pool.submit(f"{work}+Route = true\nrequirements = false", user="bob")
    until(lambda: len(sh("condor_history", "-af", "ClusterId").split()) == 3, 90, pause=2)
    wide, routed = sorted(report("jobs", "--history")["jobs"], key=lambda job: job["owner"])
    assert (wide["id"], wide["cpus"], routed["cpus"]) == (f"{parallel}.0", 4, 1)
    # Each process loses a little to the snapshots and to rounding.
    assert 12 < round(3600 * wide["cpu_hours"]) <= 19 and 8 < round(3600 * routed["cpu_hours"]) <= 12


def test_validate_compares_real_jobs_that_the_snippet_has_recorded(pool):
    """Two slots pose as two models, and a job does more work in one of them."""
    slots = "NUM_CPUS = 2\nNUM_SLOTS = 2\nSTARTD_ATTRS = $(STARTD_ATTRS) CoreBenchModel\n"
    slots += 'SLOT1_CoreBenchModel = "Quick"\nSLOT2_CoreBenchModel = "Slow"\n'
    access_point(pool, slots + SNAPSHOTS + "UPDATE_INTERVAL = 3\nuse FEATURE : StaticSlots")
    until(lambda: pool.slots("KFlops > 0") == [{"KFlops > 0": True}] * 2)
    work = script("/usr/local/bin/busy", BUSY)
    for model, seconds in (("Quick", 15), ("Slow", 20)):
        where = f'requirements = CoreBenchModel == "{model}"'
        pool.submit(f"executable = {work}\narguments = {seconds}\nbatch_name = like\n{where}")
    until(lambda: len(sh("condor_history", "-af", "ClusterId").split()) == 2, 90, pause=3)
    found = report("validate")
    print(sh(COMMAND, "validate"))
    assert (found["compared"], found["sets"], found["method"]) == (2, 1, METHOD)
    assert {(each["model"], each["by_score"], each["by_kflops"]) for each in found["models"]} == {
        ("Quick", 1, 1),
        ("Slow", 1, 1),
    }
    assert found["models"][1]["score_verdict"] == "cannot tell"


@pytest.mark.quiet
def test_real_jobs_efficiency_is_what_they_measured_of_themselves(pool):
    fresh = SNAPSHOTS + "STARTER_UPDATE_INTERVAL = 2\nSHADOW_QUEUE_UPDATE_INTERVAL = 2\n"
    pool.start(
        f"{stock()}{fresh}NUM_CPUS = 5\nUPDATE_INTERVAL = 3\n{sh(COMMAND, 'config', '--schedd')}"
    ).scored()
    Path("/usr/local/bin/work.py").write_text("""if True:
        import os, sys, time
        start, duty = time.time(), float(sys.argv[2]) / (2 if os.path.exists(sys.argv[1]) else 1)
        with open(sys.argv[1], "a") as log:
            last_wall = last_cpu = 0
            while (wall := time.time() - start) < float(sys.argv[3]):
                while time.time() - start < wall + 0.1 * duty: pass
                time.sleep(0.1 * (1 - duty))
                wall, cpu = time.time() - start, time.process_time()
                print(wall - last_wall, cpu - last_cpu, file=log, flush=True)
                last_wall, last_cpu = wall, cpu
    """)
    work = script("/usr/local/bin/work", 'exec python3 /usr/local/bin/work.py "$@"')
    kinds = {"busy": (2, 1, 45), "sleeper": (1, 0, 45), "evicted": (2, 0.8, 30)}
    clusters = {
        name: pool.submit(
            f"executable = {work}\nrequest_cpus = {cpus}\narguments = /home/alice/{name} {duty} {seconds}"
        )
        for name, (cpus, duty, seconds) in kinds.items()
    }
    for style in ("jobs", "slots"):
        Path(f"/tmp/{style}.cpf").write_text(sh(COMMAND, "config", "--print-format", style) + "\n")

    def own(name):
        wall, cpu = map(
            sum,
            zip(*(map(float, line.split()) for line in Path("/home/alice", name).read_text().splitlines())),
        )
        return cpu / wall / kinds[name][0]

    def check(names, ours, tool, tolerance):
        reported = {job["id"]: job["efficiency"] for job in report("jobs", *ours)["jobs"]}
        printed = {
            row[0]: row[-1]
            for line in sh(*tool, "-pr", "/tmp/jobs.cpf").splitlines()
            if (row := line.split())
        }
        for name in names:
            print(tool[0], name, own(name), reported[f"{clusters[name]}.0"], printed[f"{clusters[name]}.0"])
            assert reported[f"{clusters[name]}.0"] == pytest.approx(own(name), abs=tolerance)
            assert float(printed[f"{clusters[name]}.0"]) / 100 == pytest.approx(own(name), abs=tolerance)

    until(
        lambda: (
            (pool.jobs(clusters["evicted"], "StatsLifetimeStarter")[0]["StatsLifetimeStarter"] or 0) >= 12
        ),
        60,
        1,
    )
    sh("condor_vacate_job", clusters["evicted"])
    until(lambda: pool.jobs(clusters["busy"], "StatsLifetimeStarter")[0]["StatsLifetimeStarter"] >= 30, 60, 1)
    check(["busy", "sleeper"], [], ["condor_q", "-allusers"], 0.05)
    [slot] = [
        slot
        for slot in pool.slots("Name", "JobId", "CoreBenchCpuEfficiency")
        if slot["JobId"] == f"{clusters['busy']}.0"
    ]
    assert slot["CoreBenchCpuEfficiency"] == pytest.approx(own("busy"), abs=0.1)
    [line] = [
        line for line in sh("condor_status", "-pr", "/tmp/slots.cpf").splitlines() if slot["Name"] in line
    ]
    assert float(line.split()[2]) / 100 == pytest.approx(own("busy"), abs=0.1)
    until(lambda: len(sh("condor_history", "-af", "ClusterId").split()) == 3, 90, pause=2)
    assert sh("condor_history", clusters["evicted"], "-af", "NumJobStarts") == "2"
    check(kinds, ["--history"], ["condor_history"], 0.05)
    assert report("jobs", "--history")["owners"][0]["normalised_hours"] > 0
    assert report("jobs", "--ads", "/var/spool/condor/history")["owners"] == [
        pytest.approx(report("jobs", "--history")["owners"][0])
    ]
