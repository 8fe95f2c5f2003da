"""What MinDecile each benchmark job gets."""

import itertools
import math

import classad2
from hypothesis import given
from hypothesis import strategies as st

from corebench.condor.attributes import Expression
from corebench.condor.snippets import UNRESTRICTED
from corebench.pool import benchmark_jobs, machines, report
from corebench.pool.benchmark_jobs import Offers, Threshold, read_jobs
from corebench.pool.matching import Matcher, reached, uses_of
from tests.fakes import long_text, slot
from tests.unit.test_pool import TEN, scored_by


def decide(slots, *jobs, steps=math.inf):
    """The ids of the jobs to edit, by their new threshold."""
    requirements = "TARGET.Memory >= RequestMemory && TARGET.CoreBenchScore <= MY.MinDecile"
    ads = [
        {"ClusterId": 1, "ProcId": n, "RequestMemory": 1, "Requirements": Expression(requirements), **job}
        for n, job in enumerate(jobs)
    ]
    offers = slots and list(
        classad2.parseAds(long_text({"Memory": 8, "Requirements": True, **each} for each in slots))
    )
    queued, names = read_jobs(list(classad2.parseAds(long_text(ads))), ["owner"])
    changes, ticks = {}, itertools.count()
    for job, new in sorted(
        Offers(offers, names).decide(queued, lambda: next(ticks) < steps), key=lambda pair: pair[0].id
    ):
        if job.needs(new):
            changes.setdefault(new._replace(slowest=0.0), []).append(job.id)
    return changes


@given(st.lists(st.tuples(st.sampled_from(["cb2", "cb3"]), st.integers(70, 200)), min_size=1, max_size=25))
def test_in_a_roll_out_a_job_matches_the_slowest_tenth_of_one_method_and_nothing_else(pool):
    slots = [slot(f"m{n}", float(score), CoreBenchMethod=method) for n, (method, score) in enumerate(pool)]
    [found] = decide(slots, {})
    by_method = {name: sorted(score for method, score in pool if method == name) for name in ("cb3", "cb2")}
    method = max(by_method, key=lambda name: len(by_method[name]))
    tenth = by_method[method][math.ceil(len(by_method[method]) / 10) - 1]
    job = classad2.ClassAd(
        f"[MinDecile = {found.expression}; Requirements = TARGET.CoreBenchScore <= MY.MinDecile]"
    )
    offers = classad2.parseAds(long_text({**each, "Requirements": True} for each in slots))
    assert [job.symmetricMatch(offer) for offer in offers] == [
        name == method and score <= tenth for name, score in pool
    ]
    assert job.eval("MinDecile") == tenth
    assert decide(slots, {"MinDecile": Expression(found.expression), "MinDecileReason": found.reason}) == {}


def test_the_method_is_chosen_among_the_machines_that_can_run_the_job():
    slots = [*scored_by("cb3", [50, 60]), slot("big", 90.0, Memory=512, CoreBenchMethod="cb2")]
    found = decide(slots, {}, {"RequestMemory": 256})
    assert [(each.score, each.only_method, ids) for each, ids in found.items()] == [
        (50, "cb3", ["1.0"]),
        (90, "cb2", ["1.1"]),
    ]


def test_a_method_from_an_ad_stays_text_in_the_threshold():
    odd = slot("odd", 50.0, CoreBenchMethod=Expression(r'"x\", 1, 9999)//"'))
    [found] = decide([odd, {**odd, "Machine": "other"}, *scored_by("cb3", [70])], {})
    assert classad2.ExprTree(found.expression).eval(classad2.ClassAd()) == 50


def test_each_job_gets_the_slowest_tenth_of_the_machines_it_could_run_on():
    busy_and_big = slot(
        "big", 200.0, CoreBenchModel="Big", Memory=0, TotalSlotMemory=512, PartitionableSlot=True
    )
    private = slot("private", 1.0, Requirements=Expression('TARGET.Owner =?= "bob"'))
    assert decide(
        [*TEN[1:], busy_and_big, private],
        {},
        {"RequestMemory": 256},
        {"Owner": "bob"},
        {"RequestMemory": 999},
    ) == {
        Threshold(20.0, benchmark_jobs.FOUND): ["1.0", "1.2"],
        Threshold(200.0, benchmark_jobs.FOUND): ["1.1"],
        Threshold(None, benchmark_jobs.NO_MATCH): ["1.3"],
    }


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 1), st.integers(1, 200)), min_size=1, max_size=25)
)
def test_the_report_and_the_updater_agree_on_the_slowest_tenth(pool):
    slots = [
        slot(f"m{host}", float(score), Name=f"slot{n}@g{startd}@m{host}")
        for n, (host, startd, score) in enumerate(pool)
    ]
    found = report.report(machines.machines_of(map(machines.read_slot, classad2.parseAds(long_text(slots)))))
    assert [each.score for each in decide(slots, {})] == [found.min_decile]
    assert [model.median for model in found.models] == [found.median]


def test_only_jobs_that_differ_are_edited_and_none_loses_its_threshold():
    current = {"MinDecile": 10.0, "MinDecileReason": benchmark_jobs.FOUND}
    assert decide(TEN, current) == {}
    assert decide(None, current) == {Threshold(None, benchmark_jobs.NO_COLLECTOR): ["1.0"]}
    assert decide(None, {**current, "MinDecileReason": benchmark_jobs.NO_COLLECTOR}) == {}
    assert decide([], {}) == {Threshold(None, benchmark_jobs.NO_SCORES): ["1.0"]}
    assert decide([slot(f"m{n}", 70.0) for n in range(9)], current) == {
        Threshold(70.0, benchmark_jobs.FOUND): ["1.0"]
    }


def test_a_drift_under_one_percent_is_no_edit_unless_the_job_would_have_no_machine():
    current = {"MinDecile": 100.0, "MinDecileReason": benchmark_jobs.FOUND}

    def edits(*scores):
        return [
            each.score for each in decide([slot(f"m{n}", score) for n, score in enumerate(scores)], current)
        ]

    assert edits(99.1) == edits(95.0, *[100.9] * 10) == []
    assert (edits(100.1), edits(98.0)) == ([100.1], [98.0])


def test_a_job_that_cannot_be_evaluated_or_missed_the_transform_costs_only_itself():
    many = Expression(" && ".join(["MinDecile > 0", *(f"Name{n}" for n in range(400))]))
    found = decide(
        TEN,
        {"RequestMemory": Expression("RequestMemory * 2")},
        {"Requirements": True},
        {"Requirements": many},
        {},
    )
    verdicts = {ids[0]: (each.score, each.reason) for each, ids in found.items()}
    assert verdicts.pop("1.0")[0] is None
    assert verdicts == {
        "1.1": (None, UNRESTRICTED),
        "1.2": (None, benchmark_jobs.TOO_MANY_NAMES),
        "1.3": (10, benchmark_jobs.FOUND),
    }


def test_an_owner_with_much_to_work_out_does_not_use_up_anothers_time():
    heavy = [{"Owner": "a", "Requirements": Expression(f"MinDecile > {n} * Memory")} for n in range(200)]
    found = decide(TEN, *heavy, {"Owner": "b"}, steps=40)
    decided = [job for ids in found.values() for job in ids]
    assert "1.200" in decided and len(decided) < 5


CLAUSES = st.sampled_from(
    [
        *("TARGET.Memory >= RequestMemory", "RequestMemory == Memory", "TARGET.RequestMemory > 2"),
        *("RequestMemory * 2 < Memory", "RequestMemory <= RequestDisk", "!(RequestDisk < 2.5)"),
        *(
            "RequestDisk =?= 2",
            "(Disk ?: 3) > RequestDisk",
            "RequestDisk != MY.Disk",
            "Limit >= RequestMemory",
        ),
        *('eval("RequestMemory") > 1', "'RequestDisk' > 1", "ifThenElse(RequestMemory < 3, Disk > 1, false)"),
        *("RequestMemory > -1 + 3", "RequestDisk == true", "RequestMemory > 1 < RequestDisk"),
    ]
)
POLICY = st.builds(
    lambda a, join, b: Expression(f"{a} {join} {b}"), CLAUSES, st.sampled_from(["&&", "||"]), CLAUSES
)
SMALL = st.sampled_from([0, 1, 2, 3, 4, 2.0, 2.5])
LIMIT = SMALL | st.sampled_from([Expression("Memory - 1"), Expression("RequestDisk"), "text"])


@given(
    POLICY,
    st.lists(st.tuples(SMALL, SMALL | st.just(Expression("RequestMemory + 1"))), min_size=1, max_size=12),
    st.lists(st.tuples(POLICY | st.just(True), SMALL, SMALL, LIMIT), min_size=1, max_size=4),
)
def test_the_short_cut_agrees_with_matching_every_pair(policy, requests, offers):
    def ads(names, rows):
        return list(classad2.parseAds(long_text(dict(zip(names, row)) for row in rows)))

    jobs = ads(("Requirements", "RequestMemory", "RequestDisk"), [(policy, *each) for each in requests])
    slots = ads(("Requirements", "Memory", "Disk", "Limit"), offers)
    expected = {id(job): ["01"[job.symmetricMatch(each)] for each in slots] for job in jobs}
    matcher = Matcher(slots, uses_of(reached(jobs[0], ["requirements"]).values()).names, ())
    found = {
        id(job): list(column)
        for family in matcher.families(jobs)
        for (job, _), column in zip(family, zip(*matcher.matches(family)))
    }
    assert found == expected


def test_jobs_that_differ_only_in_their_requests_are_one_family():
    within = "(MY.Memory > 0 && TARGET.RequestMemory <= MY.Memory && (RequestGPUs =?= undefined || GPUs > 0))"
    slots = [classad2.ClassAd(f"[Requirements = true && Within; Within = {within}; Memory = 5]")]
    text = "[Requirements = Memory >= RequestMemory && Disk >= RequestDisk; "
    text += "RequestDisk = Use; Use = {0}; RequestMemory = {0}]"
    jobs = [classad2.ClassAd(text.format(n)) for n in range(9)]
    assert len(Matcher(slots, ["memory", "disk"], ()).families(jobs)) == 1
