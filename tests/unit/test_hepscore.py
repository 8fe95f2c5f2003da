import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import BadInput, Failure
from corebench.condor.startd import Slots
from corebench.daemon.official import official_values
from corebench.doctor import ours
from corebench.doctor.verdicts import Finding, Unknown
from corebench.history import hepscore
from corebench.history.estimate import estimate
from corebench.history.hepscore import Imported
from corebench.machine.files import HOST
from corebench.machine.topology import read_topology
from corebench.measure.method import METHOD
from tests import fakes
from tests.commands import corebench, corebench_json
from tests.fakes import cores, hepscore_report

BIG = fakes.node(cores(128, 2)).topology
IMPORTED = Imported(2972.0, 256, "host", None)


def accept(document, encoding="utf-8"):
    report = hepscore.parse_report(json.dumps(document).encode(encoding))
    hepscore.check(report, BIG)
    return report


@pytest.mark.parametrize(
    "changes", [{}, {"used": 256}, {"name": "HEPscore23Beta"}, {"cpus": "256", "model": " test  CPU"}]
)
def test_2972_on_256_threads(changes):
    report = accept(hepscore_report(**changes), "utf-8-sig")
    assert Imported(report.score, report.cpus, "", None).per_cpu == 11.61


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"status": "failed"}, "the run failed"),
        ({"score": -1}, "the run failed"),
        ({"model": "Other CPU"}, "other hardware"),
        ({"cpus": 128}, "other hardware"),
        ({"cpus": 128, "threads": 1}, "another SMT state"),
        ({"used": 64}, "used 64 of 256"),
        ({"name": "HEPscore20"}, "not HEPscore23"),
    ],
)
def test_refusals_give_the_reason(changes, cause):
    with pytest.raises(Failure, match=cause):
        accept(hepscore_report(**changes))


@given(
    st.dictionaries(
        st.sampled_from(["score", "cpus", "threads", "model", "status", "name", "used"]),
        st.none() | st.floats() | st.integers() | st.text() | st.just([]),
    )
)
def test_any_report_gives_a_sane_score_or_a_reason(changes):
    try:
        assert 0 < accept(hepscore_report(**changes)).score <= 256_000
    except (BadInput, Failure) as error:
        assert str(error)


def test_the_command_imports_and_a_refusal_loses_nothing(tmp_path):
    here = read_topology(HOST)
    report = hepscore_report(
        20.0 * len(here.cpus), len(here.cpus), max(map(len, here.cores)), here.kinds[0].model
    )
    (path := tmp_path / "report.json").write_text(json.dumps(report))
    state = ("--state-dir", tmp_path / "state")
    assert corebench_json("hepscore", path, *state)["per_cpu"] == 20
    assert hepscore.load(state[1]).method == METHOD
    path.write_text(json.dumps(report)[:50])
    assert "cut off" in corebench("hepscore", path, *state, status=2).stderr
    path.write_text('{"score": 5}')
    assert "bmkrun_report.json" in corebench("hepscore", path, *state, status=2).stderr
    assert corebench_json("hepscore", *state)["per_cpu"] == 20


@pytest.mark.parametrize(
    ("stored", "verdict"), [({"format": 1}, Unknown), ({"format": 2, "method": METHOD}, Finding)]
)
def test_an_import_outlasts_our_method_whose_change_is_no_drift(tmp_path, stored, verdict):
    figures = {"score": 40.0, "cpus": 2, "hardware": "host", "peak_score": 100.0}
    (tmp_path / "hepscore.json").write_text(json.dumps({**stored, **figures}))
    imported, node = hepscore.load(tmp_path), fakes.node(cores(2))
    assert (imported.per_cpu, imported.fits("host", node.topology)) == (20, True)
    scores = estimate(fakes.history_of(node, fakes.result(1, [0], 70)), node, 2)
    facts = SimpleNamespace(
        imported=imported, hardware="host", local=SimpleNamespace(node=node, scores=scores)
    )
    assert list(map(type, ours.hepscore(facts))) == [verdict]


@pytest.mark.parametrize(
    ("seen", "attrs", "published"),
    [
        ({}, [], ["HEPSPEC", "ApelSpecs"]),
        ({"official": {"HEPSPEC"}}, [], ["ApelSpecs"]),
        (
            {"official": {"HEPSPEC", "ApelSpecs"}, "imported": {"HEPSPEC", "ApelSpecs"}},
            ["apelspecs"],
            ["HEPSPEC"],
        ),
    ],
)
def test_never_over_a_sites_own_value(seen, attrs, published):
    slots = Slots(2, {}, frozenset(), False, True, **seen)
    values = official_values(IMPORTED, slots, SimpleNamespace(cron_jobs=["ours"], startd_attrs=attrs), 1000)
    assert list(values) == [*published, "CoreBenchImported"]


def test_a_sites_cron_jobs_get_time_to_speak_first():
    slots = Slots(2, {}, frozenset(), False, True, configured=1000)
    config = SimpleNamespace(cron_jobs=["ours", "theirs"], startd_attrs=[])
    assert official_values(IMPORTED, slots, config, 1010) is None
    assert official_values(IMPORTED, slots, config, 1200)["HEPSPEC"] == 2972
