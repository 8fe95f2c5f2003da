"""The score against a site's own jobs."""

import pytest

from tests.commands import corebench, corebench_json
from tests.site_jobs import SPEEDS, history
from tests.unit.test_jobs import job, saved


def on(model, number, cpu_s, score=50, **others):
    machine = {"MachineAttrCoreBenchModel0": model, "MachineAttrCoreBenchScore0": score}
    return job(number, cpu_s=float(cpu_s), wall_s=float(cpu_s), **{**machine, **others})


def test_known_speeds_are_recovered_and_no_name_is_given_away(tmp_path):
    command = "validate", "--ads", saved(tmp_path, history(1, 100))
    reference, *others = corebench_json(*command)["models"]
    for model in others:
        assert model["speed"] == pytest.approx(SPEEDS[model["model"]] / SPEEDS[reference["model"]], rel=0.03)
        assert (model["score_verdict"], model["kflops_verdict"] != "right") == ("right", True)
    text = corebench(*command).stdout
    assert "secret" not in text + corebench(*command, "--json").stdout
    assert max(map(len, text.splitlines())) <= 80


def test_a_wrong_score_is_reported(tmp_path):
    path = saved(tmp_path, history(1, scores={**SPEEDS, "Rare": 1.2}))
    found = corebench_json("validate", "--ads", path, status=1)
    assert [each["model"] for each in found["models"] if each["score_verdict"] == "too low"] == ["Rare"]


def test_the_reference_is_suspected_if_all_others_err_alike(tmp_path):
    ads = [on("A", n, 100 + n % 3, 80) for n in range(30)] + [
        on("BC"[n % 2], n, 100 + n % 3) for n in range(30, 60)
    ]
    text = corebench("validate", "--ads", saved(tmp_path, ads), status=1).stdout
    assert "wrong score is probably that of A." in " ".join(text.split())


@pytest.mark.parametrize(
    "ads",
    [
        [],
        [on("A", n, 100) for n in range(20)],
        [on("AB"[n % 2], n, 100, ClusterId=1 + n % 2) for n in range(20)],
        [on("AB"[n % 2], n, 3) for n in range(20)],
        [on("AB"[n % 2], n, 100, NumJobStarts=2, CommittedTime=100) for n in range(20)],
        [on("AB"[n % 2], n, 100 + 50 * (n % 2)) for n in range(3)],
        [on("AB"[n % 2], n, 20 * 3 ** (n % 7)) for n in range(12)],
    ],
    ids=["none", "one model", "unlike jobs", "too short", "rerun", "too few", "too different"],
)
def test_it_says_when_the_data_cannot_tell(tmp_path, ads):
    command = "validate", "--ads", saved(tmp_path, ads)
    assert "cannot tell" in " ".join(corebench(*command).stdout.split())
    assert {each["score_verdict"] for each in corebench_json(*command)["models"]} <= {
        "reference",
        "cannot tell",
    }


def test_models_that_share_no_jobs_with_the_reference_are_not_compared(tmp_path):
    ads = [on("AB"[n % 2], n, 100 + n) for n in range(20)]
    ads += [on("CD"[n % 2], n, 500 + n, ClusterId=13) for n in range(12)]
    found = corebench_json("validate", "--ads", saved(tmp_path, ads))["models"]
    assert [each["speed"] is None for each in found] == [False, False, True, True]


def test_our_own_figure_under_the_name_kflops_is_not_taken_for_htcondors(tmp_path):
    ours = {"MachineAttrKFlops0": 5_000_000, "MachineAttrCoreBenchReplaced0": "KFlops"}
    found = corebench_json(
        "validate", "--ads", saved(tmp_path, [on("AB"[n % 2], n, 100, **ours) for n in range(20)])
    )
    assert [each["by_kflops"] for each in found["models"]] == [None, None]
