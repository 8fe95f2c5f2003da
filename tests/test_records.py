"""The method against the records of CPUs, some of them outside the project: see benchmarks/records.py."""

import re
from statistics import geometric_mean

import numpy as np
import pytest

from benchmarks import records
from corebench.measure import kernels
from corebench.measure.score import COMPUTE_US
from tests.unit.test_project import rows

ZEN1, RECORDS = records.read_records()


@pytest.fixture(scope="module")
def both():
    return kernels.build(), records.definitions("candidates")["build"]()


@pytest.mark.parametrize("name", [name for kind in COMPUTE_US.values() for name in kind])
def test_each_compute_kernel_is_the_call_on_record(both, name):
    kernel, candidate = (each[name] for each in both)
    for _ in range(kernels.INPUTS):
        assert np.array_equal(kernel.function(kernel.next_input()), candidate())


def test_the_reference_times_are_zen_1s():
    assert ZEN1.speed == pytest.approx([0.45] * 4)


def test_kflops_and_mips_are_on_stocks_scale_over_all_records():
    ratios = zip(*map(records.over_stock, RECORDS.values()))
    assert list(map(geometric_mean, ratios)) == pytest.approx([1, 1], abs=0.05)


def test_the_table_of_records():
    documented = {}
    for cpu, _, *figures, source in rows("docs/method.md", "CPU"):
        if source.startswith("Computed"):
            documented[cpu if cpu == "Zen 1" else re.search("`(.*)`", source)[1]] = figures
    others = {name: record for name, record in RECORDS.items() if not name.startswith(records.ZEN1)}
    assert documented == {name: records.figures(each) for name, each in {"Zen 1": ZEN1, **others}.items()}
