import json
import math
import select

import classad2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from corebench.condor import adtext, attributes, stock
from corebench.condor.attributes import INT32_MAX, Status
from corebench.condor.changes import has_moved
from corebench.condor.knobs import Stock
from corebench.condor.startd import Slots
from corebench.history.estimate import estimate
from corebench.measure.method import REFERENCE_KFLOPS
from tests import fakes
from tests.fakes import cores, history_of, result

NODE = fakes.node(cores(2))


def ad_for(score, node=NODE):
    history = history_of(node, *(result(1, [kind.cpus[0]], score) for kind in node.kinds))
    return attributes.build(node, estimate(history, node, len(node.usable)), Status.OK)


def read_back(values, parser=classad2.ParserType.Old):
    text = adtext.lines(values)
    ad = classad2.parseOne(
        text if parser == classad2.ParserType.Old else f"[{text.replace(chr(10), ';')}]", parser
    )

    def native(value):
        if isinstance(value, classad2.ClassAd):
            return {name: native(value.eval(name)) for name in value}
        if isinstance(value, list):
            return [native(item) for item in value]
        return None if value is classad2.Value.Undefined else value

    return native(ad)


@given(
    st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)
    | st.integers(1 - 2**63, 2**63 - 1)
)
@example(1 / 1024)
@example(2**31)
@example(1e22)
def test_numbers_read_back_exactly(number):
    found = read_back({"X": number})["X"]
    assert (found, type(found)) == (number, type(number))


@given(st.text(), st.floats(0.02, 1e5), st.sampled_from([classad2.ParserType.Old, classad2.ParserType.New]))
@example('Xeon® "Gold"\\\n- tag\nSTART = false\\', 100, classad2.ParserType.Old)
def test_a_whole_ad_reads_back_whatever_the_cpu_is_called(model, score, parser):
    values = ad_for(score, fakes.node(cores(2), model=model)).values
    assert read_back(values, parser) == values
    assert len(adtext.lines(values).splitlines()) == len(values)


@pytest.mark.parametrize("value", [math.nan, math.inf, 2**63, 'a"b', "a\nb", b"x"])
def test_what_would_read_back_wrong_is_refused(value):
    with pytest.raises(ValueError, match="cannot be written"):
        adtext.literal(value)


def test_the_published_ad():
    text = adtext.cron_ad(attributes.for_slots(ad_for(97.4).values, 2_000_000), "corebench").decode()
    assert text == (
        "CoreBenchScore = 97.375\n"
        "CoreBenchNodeScore = 194.75\n"
        "CoreBenchPeakScore = 97.375\n"
        "CoreBenchLoadMeasured = false\n"
        "CoreBenchKFlops = 7266040\n"
        "CoreBenchMips = 61557\n"
        "CoreBenchThreads = 2\n"
        "CoreBenchCores = 2\n"
        "CoreBenchPackages = 1\n"
        "CoreBenchUsableCpus = 2\n"
        'CoreBenchKinds = {[Name = "kind0"; Model = "Test CPU"; Cores = 2; Threads = 2; Score = 97.375; '
        "PeakScore = 97.375]}\n"
        'CoreBenchStatus = ifThenElse(time() > 2000000, "stale", "ok")\n'
        "CoreBenchLastRun = 1000900\n"
        "CoreBenchSpread = 0.001\n"
        'CoreBenchMethod = "cb3"\n'
        "CoreBenchHealthy = true\n"
        'CoreBenchHealthReason = ""\n'
        "CoreBenchCpuEfficiency = "
        "ifThenElse((Cpus > 0 && (CpusUsage > 0 || time() - JobStart > 60)) =?= true, "
        "1.0 * CpusUsage / (Cpus), undefined)\n"
        "- corebench\n"
    )


def test_without_results_the_same_names_are_published_as_undefined():
    waiting = attributes.build(NODE, None, Status.WAITING).values
    assert waiting.keys() == ad_for(100).values.keys()
    assert "CoreBenchScore = undefined\n" in adtext.lines(waiting)


@pytest.mark.parametrize(("rate", "published"), [(8_600_000, 8_600_000), (3e9, INT32_MAX)])
def test_only_a_figure_beyond_the_range_is_clamped(rate, published):
    ad = ad_for(100 * rate / REFERENCE_KFLOPS)
    assert ad.values["CoreBenchKFlops"] == published
    assert ad.clamped == ({} if rate == published else {"CoreBenchKFlops": pytest.approx(rate)})


@given(st.floats(0.5, 1e6))
def test_scores_print_as_they_are_in_sixteen_digits(score):
    published = ad_for(score).values["CoreBenchScore"]
    assert published == pytest.approx(score, rel=0.002)
    assert f"{published:.16g}" == json.dumps(published).removesuffix(".0")


def test_the_largest_ad_fits_one_atomic_write():
    node = fakes.node(*(cores(2, first=2 * n) for n in range(40)), model="語" * 500)
    assert (
        len(adtext.cron_ad(attributes.for_slots(ad_for(1.23, node).values, 2**40), "corebench"))
        <= select.PIPE_BUF
    )


@pytest.mark.parametrize(("deadline", "status"), [(1, "stale"), (2**40, "ok")])
def test_the_status_expires_by_itself(deadline, status):
    assert read_back(attributes.for_slots(ad_for(100).values, deadline))["CoreBenchStatus"] == status


def test_noise_does_not_force_an_update():
    ad = ad_for(100).values
    assert not has_moved(ad, {**ad_for(100.6).values, "CoreBenchLastRun": 5, "CoreBenchSpread": 0.5})
    assert has_moved(ad, ad_for(101.5).values)
    assert has_moved({**ad, "CoreBenchThreads": 256}, {**ad, "CoreBenchThreads": 255})
    assert has_moved(ad, {**ad, "CoreBenchStatus": "failed"})


@pytest.mark.parametrize(
    ("kflops", "facts", "expected"),
    [
        (7e6, {}, set()),
        (-1, {}, {"KFlops"}),
        (-(2**31), {"benchmarking": True}, {"KFlops"}),
        (0, {}, {"KFlops"}),
        (math.nan, {}, {"KFlops"}),
        (3e9, {}, {"KFlops"}),
        (None, {}, {"KFlops"}),
        (None, {"benchmarking": True}, set()),
        (None, {"benchmarked": False}, set()),
        (7e6, {"replaced": frozenset(["KFlops"])}, {"KFlops"}),
    ],
)
def test_repair_touches_only_what_is_broken(kflops, facts, expected):
    facts = {"replaced": frozenset(), "benchmarking": False, "benchmarked": True, **facts}
    slots = Slots(2, {"KFlops": kflops, "Mips": 55_000}, **facts)
    assert stock.to_replace(Stock.REPAIR, slots, stock_off=False) == expected
    assert stock.to_replace(Stock.REPLACE, slots, stock_off=False) == {"KFlops", "Mips"}
    assert stock.to_replace(Stock.LEAVE, slots, stock_off=False) == set()
