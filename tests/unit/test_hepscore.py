import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import BadInput, Failure, hepscore
from corebench.doctor import checks
from corebench.doctor.verdicts import Finding, Unknown
from corebench.hepscore import Imported
from corebench.machine.cgroups import Limits
from corebench.machine.sysfs import HOST
from corebench.machine.topology import read_topology
from corebench.measure.score import METHOD
from corebench.state.scores import scores_of
from tests import fakes
from tests.commands import corebench, corebench_json
from tests.fakes import cores, hepscore_report

NODE = fakes.node(cores(128, 2))
BIG = NODE.topology


def accept(document, encoding="utf-8"):
    report = hepscore.parse_report(json.dumps(document).encode(encoding))
    hepscore.check(report, BIG)
    return report


@pytest.mark.parametrize(
    "changes",
    [{}, {"used": 256}, {"used": 128}, {"name": "HEPscore23Beta"}, {"cpus": "256", "model": " test  CPU"}],
)
def test_2972_on_256_threads(changes):
    report = accept(hepscore_report(**changes), "utf-8-sig")
    assert (report.score, report.cpus) == (2972, 256)


def test_reports_with_smt_switched_off_and_from_older_suites():
    document = hepscore_report(cpus=256, threads=1, name=None)
    document["host"]["HW"]["CPU"]["Online_CPUs_list"] = "0-127"
    document["suite"]["flags"]["mp_num"] = 128
    document["profiles"]["hepscore"]["app_info"] = {"name": "HEPscore23"}
    report = hepscore.parse_report(json.dumps(document).encode())
    hepscore.check(report, fakes.node(cores(128)).topology)
    assert report.cpus == 128


@pytest.mark.parametrize(
    ("offered", "usable", "per_cpu"),
    [
        (256, 256, 11.61),
        (128, 256, 23.22),
        (512, 256, 5.805),
        (120, 256, 23.22),
        (8, 256, 11.61),
        (128, 128, 11.61),
    ],
)
def test_a_full_node_accounts_for_its_score_and_a_share_for_its_part(offered, usable, per_cpu):
    node = replace(NODE, limits=Limits(frozenset(range(usable))))
    assert hepscore.accounting(Imported(2972.0, 256, "", None), node, "", offered, True).per_cpu == per_cpu


def test_a_new_machine_id_alone_withdraws_nothing():
    imported = Imported(2972.0, 256, "n1|aaaa||Test CPU|256 CPUs", None)
    assert not imported.misfit("n1|bbbb||Test CPU|256 CPUs", BIG)
    assert "the CPU model was 'Test CPU' and is 'New'" in imported.misfit("n1|bbbb||New|256 CPUs", BIG)
    assert "and 2 are online" in imported.misfit(imported.hardware, fakes.node(cores(2)).topology)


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


def test_a_deeply_nested_value_is_refused(tmp_path):
    """The depths at which parsing and quoting give up differ between Pythons."""
    path = tmp_path / "report.json"
    for depth in range(900, 100_000, 3000):
        deep = '{"a":' * depth + "1" + "}" * depth
        path.write_text(json.dumps(hepscore_report(score="here")).replace('"here"', deep))
        with pytest.raises(BadInput, match="is refused"):
            hepscore.read_report(path)


def test_the_command_imports_and_a_refusal_loses_nothing(tmp_path):
    here = read_topology(HOST)
    report = hepscore_report(
        20.0 * len(here.cpus), len(here.cpus), max(map(len, here.cores)), here.kinds[0].model
    )
    (path := tmp_path / "report.json").write_text(json.dumps(report))
    state = ("--state-dir", tmp_path / "state")
    assert corebench_json("hepscore", path, *state)["per_cpu"] == 20
    assert hepscore.load(state[1]).method == METHOD
    assert (
        "Withheld:  HEPSPEC, as COREBENCH_PUBLISH_HEPSCORE is not true."
        in corebench("hepscore", *state).stdout
    )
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
    assert (imported.score, imported.misfit("host", node.topology)) == (40, "")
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
