import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import BadInput, Failure, hepscore
from corebench.doctor import checks
from corebench.doctor.checks import Finding, Unknown
from corebench.hepscore import Imported
from corebench.machine.sysfs import HOST
from corebench.machine.topology import read_topology
from corebench.measure.score import METHOD
from corebench.state.scores import scores_of
from tests import fakes
from tests.commands import corebench, corebench_json
from tests.fakes import cores, hepscore_report

BIG = fakes.node(cores(128, 2)).topology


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
    scores = scores_of(fakes.history_of(node, fakes.result(1, [0], 70)), node, 2)
    facts = SimpleNamespace(
        imported=imported, hardware="host", state=SimpleNamespace(node=node, scores=scores)
    )
    assert list(map(type, checks.hepscore(facts))) == [verdict]


@pytest.mark.parametrize(
    ("content", "cause"), [("{", "is damaged"), ('{"format": 9}', "format 9"), ("[]", "is damaged")]
)
def test_an_import_that_cannot_be_used_is_named(tmp_path, content, cause):
    (tmp_path / "hepscore.json").write_text(content)
    assert cause in corebench("hepscore", "--state-dir", tmp_path, status=1).stderr
