"""The docs' tables match the code, and imports point one way."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from corebench import metrics
from corebench.cli.main import COMMANDS
from corebench.condor import attributes, knobs, snippets
from corebench.log import Event
from corebench.measure.results import Reason
from corebench.measure.score import REFERENCE_NS
from corebench.state.status import Status
from tests import fakes

CHECKOUT = Path(__file__).parents[2]
SOURCE = CHECKOUT / "plugin/corebench"
LAYERS = ["cli", "doctor", "pool", "daemon", "condor", "state", "measure", "machine"]


def rows(page, header):
    """The cells of the table whose first column has this header."""
    table = re.search(
        rf"^\| {header} \|.*\n\|[-| ]+\n((?:\|.*\n)+)", (CHECKOUT / page).read_text(), re.MULTILINE
    )
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table[1].splitlines()]


def named(page, header):
    return sorted(name for row in rows(page, header) for name in re.findall(r"`([^`]+)`", row[0]))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_table_of_attributes():
    published = attributes.build(fakes.node(fakes.cores(1)), None, Status.WAITING).values
    others = [
        *attributes.STOCK,
        attributes.REPLACED,
        attributes.HEPSPEC,
        attributes.APEL_SPECS,
        attributes.IMPORTED,
    ]
    assert named("docs/attributes.md", "Attribute") == sorted([*published, *others])


def test_the_table_of_knobs():
    documented = [row[:3] for row in rows("docs/configure.md", "Knob")]
    assert documented == [[f"`{knob.name}`", f"`{knob.default}`", knob.allowed] for knob in knobs.KNOBS]
    assert snippets.HEALTH_CLAUSE in (CHECKOUT / "docs/configure.md").read_text()


def test_the_tables_of_metrics():
    for header, table in (("Metric of a node", metrics.OF_NODE), ("Metric of the pool", metrics.OF_POOL)):
        assert named("docs/monitoring.md", header) == sorted(metrics.PREFIX + name for name in table)
    alerts = re.findall(r"alert: (\w+)", (CHECKOUT / "monitoring/alerts.yml").read_text())
    assert named("docs/monitoring.md", "Alert") == sorted(alerts)


def test_the_other_tables():
    assert named("README.md", "Command") == sorted(COMMANDS)
    assert named("docs/method.md", "Kernel") == sorted(REFERENCE_NS)
    assert named("docs/troubleshoot.md", "Reason") == sorted(reason.value for reason in Reason)
    findings = re.findall(
        r'Finding\(\s*"([a-z-]+)"', "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    )
    assert named("docs/troubleshoot.md", "Finding") == sorted(set(findings))
    assert [row[0] for row in rows("docs/architecture.md", "Package")] == [f"`{layer}`" for layer in LAYERS]


def test_the_catalog_explains_every_message():
    catalog = (CHECKOUT / "systemd/htcondor-corebench.catalog").read_text()
    assert sorted(re.findall(r"^-- (\w+)$", catalog, re.MULTILINE)) == sorted(
        event.message_id for event in Event
    )


def test_links_between_pages_lead_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
        for file, part in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if part else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert part in anchors, f"{page.name} links to {file}#{part}"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_only(layer):
    forbidden = tuple(f"corebench.{above}" for above in LAYERS[: LAYERS.index(layer)])
    forbidden += () if layer == "cli" else ("rich",)
    paths = list((SOURCE / layer).glob("*.py"))
    assert paths
    assert [(path.name, name) for path in paths for name in imports(path) if name.startswith(forbidden)] == []


def test_the_daemon_and_the_updater_load_neither_numpy_nor_the_bindings():
    code = "import sys, corebench.daemon.loop, corebench.pool.updater; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "htcondor2", "classad2", "logging"}.intersection(loaded)


def test_the_manual_page_is_made_with_no_dependency_installed():
    bare = [sys.executable, "-S", CHECKOUT / "packaging/generate.py", "man"]
    page = subprocess.check_output(bare, env={**os.environ, "PYTHONPATH": str(SOURCE.parent)}, text=True)
    assert re.findall(r"^\.SS (\w+)", page, re.MULTILINE) == list(COMMANDS)
