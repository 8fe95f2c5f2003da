"""The built deb and rpm, the unit, and installs with pip outside the checkout."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from corebench import __version__
from tests.system.pool import sh

CHECKOUT = Path(__file__).parents[2]
DEB = CHECKOUT / f"dist/htcondor-corebench_{__version__}_all.deb"
RPM = CHECKOUT / f"dist/htcondor-corebench-{__version__}-1.noarch.rpm"
UNIT = "/usr/lib/systemd/system/htcondor-corebench-boot.service"
OLDEST = CHECKOUT / "build/oldest/bin/python"


def assert_measures(*command, **options):
    assert json.loads(sh(*command, "run", "--quick", "--json", cwd="/", **options))["CoreBenchScore"] > 0


def assert_daemon_scores(command, folder):
    settings = {"CONDOR_CONFIG": "/dev/null", "_CONDOR_LOCAL_DIR": str(folder), "_CONDOR_LOG": str(folder)}
    first_score = f"timeout 60 {command} daemon | grep -m1 '^CoreBenchScore = [0-9]'"
    assert float(sh("sh", "-c", first_score, env=settings).split()[-1]) > 0


def test_lintian_is_clean():
    sh("lintian", "--fail-on", "error,warning,info", "--display-info", DEB)


def test_rpmlint_is_clean():
    report = sh("/usr/bin/rpmlint", "--config", CHECKOUT / "packaging/rpmlint.toml", RPM)
    assert "0 errors, 0 warnings" in report
    assert "/usr/share/man/man1/condor_corebench.1.gz" in sh("rpm", "-q", "--list", "-p", RPM)


def test_both_packages_ship_the_files_for_monitoring_and_turn_none_on():
    for listing in (sh("dpkg-deb", "--contents", DEB), sh("rpm", "-q", "--list", "-p", RPM)):
        for file in (CHECKOUT / "monitoring").iterdir():
            assert f"/usr/share/htcondor-corebench/monitoring/{file.name}" in listing
        assert re.findall(r"(?m)/etc/(.*[^/])$", listing) == ["condor/config.d/90-corebench.conf"]


def test_the_unit_verifies_and_is_well_confined():
    checks = f"systemd-analyze verify {UNIT} 2>&1; systemd-analyze security --offline=true {UNIT} | tail -n 1"
    [verdict] = sh(
        CHECKOUT / "tests/sandbox", "sh", "-ec", f"dpkg -i dist/{DEB.name} >&2; {checks}"
    ).splitlines()
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 2.5


def test_the_rpm_runs_the_main_job_on_the_oldest_stack_and_erases_cleanly(tmp_path):
    rpm = ("rpm", "--root", tmp_path / "root", "--nodeps", "--noscripts")
    sh(*rpm, "--install", RPM)
    share = tmp_path / "root/usr/share/htcondor-corebench"
    launcher = tmp_path / "condor_corebench"
    text = (tmp_path / "root/usr/bin/condor_corebench").read_text()
    launcher.write_text(text.replace("/usr/share/htcondor-corebench", str(share)))
    versions = (
        "import sys, numpy, psutil; print(*sys.version_info[:2], numpy.__version__, psutil.__version__)"
    )
    assert sh(OLDEST, "-c", versions) == "3 9 1.20.1 5.8.0"
    assert_measures(OLDEST, "-IB", launcher)
    assert_daemon_scores(f"{OLDEST} -IB {launcher}", tmp_path)
    assert sh("rpm", "-q", "--configfiles", "-p", RPM) == "/etc/condor/config.d/90-corebench.conf"
    sh(*rpm, "--erase", "htcondor-corebench")
    assert not list((tmp_path / "root").rglob("*corebench*"))


def test_the_rpm_for_el8_needs_only_a_bare_python_3_9_and_its_glibc(tmp_path):
    [package] = CHECKOUT.glob(f"dist/htcondor-corebench-{__version__}-1.el8.*.rpm")
    needed = set(sh("rpm", "-q", "--requires", "-p", package).splitlines())
    assert {name for name in needed if "python" in name} == {"python39"}
    root, rpm = tmp_path / "root", ("rpm", "--root", tmp_path / "root", "--nodeps", "--noscripts")
    sh(*rpm, "--install", package)
    libraries = list(root.rglob("*.so*"))
    versions = {
        int(found) for file in libraries for found in re.findall(rb"GLIBC_2\.(\d+)", file.read_bytes())
    }
    assert libraries and max(versions) <= 28
    first, rest = (root / "usr/bin/condor_corebench").read_text().split("\n", 1)
    assert first == "#!/usr/bin/python3.9 -IB"
    (tmp_path / "launcher").write_text(rest.replace('"/usr/', f'"{root}/usr/'))
    command = OLDEST, "-IBS", tmp_path / "launcher"  # -S leaves out the environment's own packages
    assert "Score" in sh(*command, "run", "--quick")
    assert_daemon_scores(" ".join(map(str, command)), tmp_path)
    sh(*rpm, "--erase", "htcondor-corebench")
    assert not list(root.rglob("*corebench*"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it_outside_the_checkout(source, tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(CHECKOUT / "plugin", copy / "plugin", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, copy)
    if source == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, copy)
        [target] = tmp_path.glob("*.whl")
    else:
        sh("sh", "-ec", "git init; git add .; git -c user.name=test -c user.email= commit -m test", cwd=copy)
        target = f"git+file://{copy}"
    sh(sys.executable, "-m", "venv", tmp_path / "venv")
    sh(tmp_path / "venv/bin/pip", "install", target)
    shutil.rmtree(copy)
    assert_measures(tmp_path / "venv/bin/condor_corebench")
