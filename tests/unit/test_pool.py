import json
import math

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import BadInput
from corebench.condor import adfile
from corebench.condor.attributes import Expression
from corebench.pool import machines, report
from tests.commands import corebench, corebench_json
from tests.fakes import long_text, slot

TEN = [slot(f"m{n}", 10.0 * n) for n in range(1, 11)]
EXPIRING = Expression('ifThenElse(time() > 5000, "stale", "ok")')


def as_json(ads):
    return "[\n" + "\n,\n".join(ad.printJson() for ad in classad2.parseAds(long_text(ads))) + "\n]\n"


@pytest.fixture
def dump(tmp_path):
    def dump(content):
        data = (
            content
            if isinstance(content, bytes)
            else (content if isinstance(content, str) else long_text(content)).encode()
        )
        (tmp_path / "ads").write_bytes(data)
        return tmp_path / "ads"

    return dump


def summary(path):
    return report.report(machines.from_files([path], None))


@pytest.mark.parametrize(("count", "decile"), [(0, None), (1, 1), (9, 1), (10, 1), (11, 2), (30, 3), (70, 7)])
def test_the_decile_is_by_nearest_rank(dump, count, decile):
    found = corebench_json("pool", "--ads", dump([slot(f"m{n}", n + 1) for n in range(count)]))
    assert (found["machines"], found["min_decile"]) == (count, decile)


def test_a_machine_counts_once_whatever_its_slots(dump):
    many = [
        slot("big", 5, Name="slot1_1@big", DynamicSlot=True),
        *(slot("BIG", 50, Name=f"slot{n}@big") for n in range(30)),
    ]
    glideins = [slot("host", score, Name=f"slot1@glidein{score}@host") for score in (80, 60)]
    found = summary(dump(many + glideins))
    assert (found.machines, found.slowest, found.fastest, found.cpus) == (2, 50, 60, 24)


@pytest.mark.parametrize("write", [long_text, as_json])
def test_bad_values_neither_break_nor_skew(dump, write):
    scores = [
        None,
        Expression("undefined"),
        Expression("error"),
        "55",
        -1,
        0,
        True,
        [1],
        1e300,
        Expression('real("NaN")'),
    ]
    bad = [slot(f"bad{n}", score) for n, score in enumerate(scores)]
    bad += [slot(status, 1, CoreBenchStatus=status) for status in ("stale", "failed", "waiting")]
    odd = slot(
        "m11", 110, TotalCpus="many", CoreBenchKinds=3, CoreBenchThreads=[], KFlops="fast", CoreBenchHealthy=0
    )
    found = summary(dump(write([*bad, *TEN, odd])))
    assert (found.machines, found.seen, found.slowest, found.min_decile, found.capacity) == (
        11,
        24,
        10,
        20,
        44,
    )


@pytest.mark.parametrize("write", [long_text, as_json])
def test_a_saved_status_is_read_as_of_its_time(dump, write):
    ads = [slot(f"m{heard}", 50, CoreBenchStatus=EXPIRING, LastHeardFrom=heard) for heard in (4000, 6000)]
    assert [machine.status for machine in machines.from_files([dump(write(ads))], None)] == ["ok", "stale"]


def test_the_machines_that_need_a_look(dump):
    ads = [slot(f"m{n}", 100) for n in range(4)] + [
        slot("slow", 80),
        slot("other", 40, CoreBenchKinds=[{"Model": "Old CPU"}]),
        slot("ill", 100, CoreBenchHealthy=False, CoreBenchHealthReason="CPU 3: offline"),
        slot("gone", 100, CoreBenchStatus="stale"),
        slot("half", 100, TotalCpus=24.0, DetectedCpus=48, CoreBenchThreads=48, CoreBenchCores=48),
        slot("chosen", 100, TotalCpus=6.0),
        slot("bare", None, CoreBenchStatus=None, KFlops=-1),
    ]
    assert {(each.machine, each.kind) for each in summary(dump(ads)).attention} == {
        *[("slow", "slow"), ("ill", "unhealthy"), ("gone", "stale"), ("half", "miscounted")],
        *[("half", "more cores"), ("half", "other SMT state")],
        *[("bare", "not running us"), ("bare", "invalid KFlops")],
    }


def scored_by(method, scores):
    return [slot(f"{method}-{n}", float(score), CoreBenchMethod=method) for n, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("old", "new", "ranked", "slow"),
    [
        ([100] * 9, [70] * 2, ("cb2", 100, 100, {"cb3": 2}), []),
        ([100, 100, 80], [70] * 3, ("cb3", 70, 70, {"cb2": 3}), ["cb2-2"]),
        ([20], [70, 70, 70, 50], ("cb3", 50, 70, {"cb2": 1}), ["cb3-3"]),
    ],
)
def test_scores_of_different_methods_are_never_compared(dump, old, new, ranked, slow):
    found = summary(dump(scored_by("cb2", old) + scored_by("cb3", new)))
    assert (found.method, found.min_decile, found.fastest, found.other_methods) == ranked
    assert [(each.kind, each.machine) for each in found.attention] == [("slow", name) for name in slow]
    assert [(each.method, each.machines) for each in found.models] == [("cb2", len(old)), ("cb3", len(new))]
    assert (
        found.machines
        == len(old + new)
        == sum(each.machines for each in found.histogram) + min(len(old), len(new))
    )


def test_the_report_says_which_method_it_ranks(dump, tmp_path):
    ads = dump(scored_by("cb2", [100]) + scored_by("CB3", [70]) + scored_by("cb3", [70, 71])[1:])
    out = corebench("pool", "--ads", ads, "--plot", tmp_path / "pool.png").stdout
    assert "for method cb3. They leave out 1 machine with method cb2" in " ".join(out.split())
    assert "Test CPU (cb2)" in out


def test_a_host_with_glideins_of_both_methods_has_the_score_of_one(dump):
    startds = [
        slot("host", score, Name=f"slot1@glidein{score}@host", CoreBenchMethod=method)
        for score, method in ((40, "cb2"), (70, "cb3"))
    ]
    [machine] = machines.from_files([dump(startds)], None)
    assert (machine.score, machine.method, machine.cpus) == (70, "cb3", 16)


@given(st.lists(st.floats(1e-3, 2e9), min_size=1, max_size=30))
def test_a_histogram_holds_every_machine_in_few_bins(scores):
    bins = report.histogram(sorted(scores))
    assert sum(each.machines for each in bins) == len(scores)
    assert len(bins) <= report.MAX_BINS + 2


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n\n", "\n \n\n"),
        str.rstrip,
        str.lower,
    ],
)
@pytest.mark.parametrize("write", [long_text, as_json])
def test_files_as_people_save_them(dump, write, resave):
    assert summary(dump(resave(write(TEN)))).capacity == 44


@pytest.mark.parametrize("write", [long_text, as_json])
def test_ads_that_straddle_the_pieces(dump, write, monkeypatch):
    whole = summary(dump(write(TEN)))
    for size in (17, 64, 301):
        monkeypatch.setattr(adfile, "PIECE_BYTES", size)
        monkeypatch.setattr(adfile, "JSON_ADS", size // 16)
        assert summary(dump(write(TEN))) == whole


@pytest.mark.parametrize("write", [long_text, as_json])
def test_a_cut_in_the_last_ad_is_noticed(dump, write):
    text = write([{**ad, "UpdatesTotal": 1, "Version": 1, "Within": 1} for ad in TEN[:3]])
    for length in range(text.rindex("CoreBenchCores") + 3, text.rindex("UpdatesTotal")):
        with pytest.raises(BadInput, match="cut off"):
            summary(dump(text[:length]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Name   OpSys   Arch\nslot1@a LINUX X86_64\n", "not the output of -long or -json"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not the output of -long or -json"),
        (long_text(TEN).encode("utf-16"), "UTF-8"),
        (long_text([{"MyType": "Job", "ClusterId": 1}]), "holds Job ads"),
        ('{"name": 5, "x": 1}\n[1]', "not a list of ads"),
        (long_text(TEN).replace("\n\n", "\n"), "twice"),
        (long_text(TEN).replace("\n", "\n\n"), "no Machine or Name"),
        (f'Machine = "m"\nKFlops = {"(" * 50000}\n\n', "brackets"),
        ('[{"Machine": ' + "[" * 50000, "not valid JSON"),
        ('[{"Machine": ' + "[" * 2_000_000, "too deep"),
    ],
    ids=range(10),
)
def test_foreign_files_are_named(dump, content, cause):
    done = corebench("pool", "--json", "--ads", dump(content), status=2)
    assert cause in done.stderr
    assert not done.stdout


@given(
    st.lists(st.sampled_from([*long_text(TEN[:1]).split(" "), *'\n\n[]{}"=,\\']), max_size=30).map("".join)
)
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any").write_text(text)
    try:
        found = summary(path)
    except BadInput as error:
        assert str(path) in str(error)
    else:
        assert math.isfinite(found.capacity)


def test_long_strings_are_not_nesting(dump):
    ads = [slot("m", 50, ChildName=[f"slot1_{n}@a-b-c-d-e-f" for n in range(512)])]
    assert len(machines.from_files([dump(ads)], "true")) == 1


def test_a_constraint(dump):
    assert (
        corebench_json(
            "pool",
            "--ads",
            dump(TEN),
            "--constraint",
            'stringListMember(Machine, "m1,m8,m9,m10") && MY.CoreBenchScore > 75',
        )["machines"]
        == 3
    )
    assert "not a ClassAd expression" in corebench("pool", "--constraint", "a ==", status=2).stderr


@pytest.mark.parametrize("suffix", ["png", "SVG"])
def test_text_from_ads_stays_text_in_the_table_and_the_plot(dump, tmp_path, suffix):
    ads = json.dumps(
        [slot("a\x1b[2J", 50, KFlops=-1, CoreBenchKinds=[{"Model": "$\\frac$ <b> \x1b[31m"}]), *TEN]
    )
    out = corebench("pool", "--ads", dump(ads), "--plot", plot := tmp_path / f"pool.{suffix}").stdout
    assert "\x1b" not in out
    assert max(map(len, out.splitlines())) <= 80
    assert (b"PNG" if suffix == "png" else b"<svg") in plot.read_bytes()[:400]
