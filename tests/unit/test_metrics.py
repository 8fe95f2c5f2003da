"""Prometheus' text, and the file that holds it. tests/system checks both with Prometheus itself."""

import json
import os
import re

from hypothesis import given
from hypothesis import strategies as st

from corebench import metrics
from corebench.condor import attributes
from corebench.daemon.metrics_file import MetricsFile
from corebench.log import Journal
from corebench.state.changes import Change
from corebench.state.scores import scores_of
from corebench.state.status import Status
from tests import fakes
from tests.commands import corebench, corebench_json

LINE = re.compile(r'(corebench_[a-z_]+)(\{(?:[a-z]+="(?:[^"\\\n]|\\["\\])*",?)+\})? (-?[0-9.e+-]+)')


def parsed(text):
    found = [LINE.fullmatch(line) for line in text.split("\n")[:-1] if not line.startswith("#")]
    series = {match[1] + (match[2] or ""): float(match[3]) for match in found}
    assert len(series) == len(found)
    return series


def ad(cores=2, change=None):
    node = fakes.node(fakes.cores(cores, 2))
    scores = scores_of(fakes.history_of(node, fakes.result(1, [0], 100)), node, 2 * cores)
    return attributes.build(node, scores, Status.OK, "", change).values


def test_a_node_has_as_few_series_on_512_threads():
    small, large = (parsed(metrics.of_node(ad(n, Change(7, -0.06, "SMT", "")), 2 * n, 5.5)) for n in (2, 256))
    assert len(small) == len(large) < 25
    assert large['corebench_score{model="Test CPU",method="cb3",threads="512",cpus="512"}'] == 60
    assert large['corebench_change_ratio{reason="SMT"}'] == -0.06
    assert (large["corebench_up"], large["corebench_heartbeat_timestamp_seconds"]) == (1, 5)


def test_without_a_daemon_or_a_score_no_figure_is_made_up(tmp_path):
    series = parsed(corebench("status", "--prometheus", "--state-dir", tmp_path, status=1).stdout)
    assert (series["corebench_up"], series['corebench_status{status="stale"}']) == (0, 1)
    assert not [name for name in series if "score" in name or "timestamp" in name]


@given(st.lists(st.text(st.characters(), max_size=6), min_size=1, max_size=4))
def test_any_text_stays_in_its_label(texts):
    written = metrics.written({"x": "X"}, [("x", {"model": text}, 1) for text in texts])
    assert written.replace("\n", "").isprintable()
    labels = {json.loads(name.partition("=")[2][:-1] or '""') for name in parsed(written)}
    assert labels >= set(filter(str.isprintable, texts))


def test_the_file_is_readable_whatever_the_umask_and_goes_with_its_knob(tmp_path):
    file, path, mask = MetricsFile(Journal(tmp_path)), tmp_path / "a.prom", os.umask(0o077)
    try:
        file.write(path, ad(), 4, True)
    finally:
        os.umask(mask)
    assert (path.stat().st_mode & 0o777, parsed(path.read_text())["corebench_up"]) == (0o644, 1)
    file.write(None, ad(), 4, True)
    assert not list(tmp_path.iterdir())


def test_a_file_that_cannot_be_written_is_logged_once_and_tried_again(tmp_path):
    file, path = MetricsFile(Journal(tmp_path)), tmp_path / "missing/a.prom"
    for _ in range(2):
        file.write(path, ad(), 4, True)
    assert (tmp_path / "CoreBenchLog").read_text().count(file.problem) == 1
    path.parent.mkdir()
    file.write(path, ad(), 4, True)
    assert path.exists() and not file.problem


def saved(tmp_path, slots):
    (tmp_path / "slots").write_text(fakes.long_text(slots))
    return "pool", "--ads", tmp_path / "slots"


def test_a_pools_series_do_not_grow_with_its_machines(tmp_path):
    slots = [
        fakes.slot(f"n{n}", 50 + n % 3, CoreBenchKinds=[{"Model": f"M{n}"}], CoreBenchChange=-0.1)
        for n in range(500)
    ]
    series = parsed(corebench(*saved(tmp_path, slots), "--prometheus").stdout)
    assert len(series) <= 6 * metrics.MAX_MODELS + 20
    assert (series["corebench_pool_machines"], series["corebench_pool_cpus"]) == (500, 4000)


def test_the_pool_groups_changes_by_model_and_new_setup(tmp_path):
    def changed(name, size, reason, time=1_800_000_000):
        return fakes.slot(
            name, 50, CoreBenchChange=size, CoreBenchChangeReason=reason, CoreBenchChangeTime=time
        )

    slots = [changed(f"n{n}", -0.05 - n % 3 / 100, f"microcode 0xc, was 0x{n % 2}") for n in range(212)]
    slots += [changed("a", 0.04, "microcode 0xc, was 0x1"), changed("b", -0.2, "nothing known", 1e300)]
    slots += [changed("c", "text", 5), changed("d", -7, "impossible")]
    command = saved(tmp_path, slots)
    text = corebench(*command, env={"TZ": "UTC"}).stdout
    assert "  212 machines of Test CPU lost 6 % with microcode 0xc (2027-01-15)\n" in text
    assert "  1 machine of Test CPU lost 20 % for no known reason\n" in text
    assert [each["machines"] for each in corebench_json(*command)["changes"]] == [212, 1, 1]
