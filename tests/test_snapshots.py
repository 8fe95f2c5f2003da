"""Real machines' sysfs trees, which keep their own licences and so live outside the project.

SNAPSHOTS names a directory of NAME.tar.gz files and an expected.json.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.commands import corebench_json

DIRECTORY = Path(os.environ["SNAPSHOTS"])
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_the_machine_is_counted_right(name, tmp_path):
    subprocess.run(["tar", "-xf", DIRECTORY / f"{name}.tar.gz", "-C", tmp_path], check=True)
    found = corebench_json("topology", "--explain", "--sysroot", tmp_path)
    keys = ["threads", "cores", "packages", "siblings", *(["kinds"] if EXPECTED[name]["kinds"] else [])]
    assert {key: found[key] for key in keys} == {key: EXPECTED[name][key] for key in keys}
