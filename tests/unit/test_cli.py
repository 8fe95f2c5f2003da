import os

import classad2
import pytest

import corebench as package
from corebench.cli.cores import describe_cores, show_node
from corebench.cli.main import COMMANDS
from corebench.condor import attributes
from corebench.measure.results import Mode
from corebench.state.history import History
from corebench.state.scores import scores_of
from corebench.state.status import Status
from tests import fakes
from tests.commands import corebench, corebench_json
from tests.fakes import cores, result

pytestmark = pytest.mark.quiet

CPU = max(os.sched_getaffinity(0))


def test_a_quick_run_needs_no_configuration_and_stores_nothing(tmp_path):
    settings = {
        "CONDOR_CONFIG": "/nonexistent",
        "_CONDOR_COREBENCH_STATE_DIR": str(tmp_path),
        "HOME": str(tmp_path),
    }
    found = corebench_json("run", "--quick", env=settings, cwd=tmp_path)
    assert found["CoreBenchStatus"] in ("ok", "provisional")
    assert found["CoreBenchScore"] > 0
    assert found["KFlops"] == found["CoreBenchKFlops"] > 0
    assert found["CoreBenchThreads"] == os.cpu_count()
    assert not list(tmp_path.iterdir())


def test_only_the_cpus_asked_for_are_measured():
    found = corebench_json("run", "--cpus", CPU)
    assert [core["cpus"] for core in found["cores"]] == [[CPU]]
    assert found["CoreBenchNodeScore"] == found["CoreBenchScore"]


def test_a_run_as_a_classad_and_as_a_table():
    assert classad2.parseOne(corebench("run", "--quick", "--classad").stdout)["CoreBenchMips"] > 0
    assert (
        "CoreBenchScore"
        in corebench("run", "--quick", env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "--cpus", "60000"], "CPU 60000 cannot be used"),
        (["run", "--cpus", ""], "empty"),
        (["run", "--cpus", "\x1b[2J"], r"\x1b"),
        (["run", "--json", "--classad"], "not allowed"),
        (["fly"], "invalid choice"),
        ([], "COMMAND"),
    ],
)
def test_wrong_calls(arguments, cause):
    done = corebench(*arguments, status=2)
    assert cause in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert f"usage: condor_corebench {command}" in corebench(command, "--help").stdout
    assert command in corebench("--help").stdout


def test_version():
    assert corebench("--version").stdout == f"condor_corebench {package.__version__}\n"


def test_with_no_daemon(tmp_path):
    found = corebench_json("status", "--state-dir", tmp_path, status=1)
    assert (found["running"], found["CoreBenchScore"], found["coverage"]) == (False, None, 0)
    assert "no daemon is running" in corebench("remeasure", "--state-dir", tmp_path, status=1).stderr


@pytest.mark.parametrize("count", [4, 256])
def test_the_table_fits_a_screen_and_points_at_the_slow_core(count, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    node = fakes.node(cores(count, 2), cores(2, first=2 * count), model="[red]Test\x1b[2J")
    lone = [result(1, core[:1], 60 if core[0] == 2 else 100 if len(core) == 2 else 50) for core in node.cores]
    history = History((*lone, result(1, (0, 1), 62, Mode.CORE), result(1, node.usable, 55, Mode.NODE)))
    offered = len(node.usable)
    values = attributes.build(node, scores_of(history, node, offered), Status.OK).values
    show_node(node, describe_cores(history, node, offered, {}), values, offered, ages=True)
    out = capsys.readouterr().out
    assert out.startswith("[red]Test [2J")
    assert max(map(len, out.splitlines())) <= 80
    assert len(out.splitlines()) <= 50
    [slow] = [line for line in out.splitlines() if "below" in line]
    assert "2-3" in slow
    assert "40%" in slow
