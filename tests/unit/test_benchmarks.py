import math
import subprocess

import pytest

from benchmarks.tools import timed

CRASH = ["sh", "-c", "echo 'KFlops = 5'; kill -SEGV $$"]


def test_a_crashed_program_is_not_a_fast_one():
    with pytest.raises(subprocess.CalledProcessError):
        timed(CRASH)
    outcome = timed(CRASH, check=False)
    assert (outcome.value, outcome.wall_s, outcome.cpu_s) == (None, math.inf, math.inf)
    assert timed(["echo", "KFlops = 5"]).value == 5
