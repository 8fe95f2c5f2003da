import json
import math
import select

import classad2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from corebench.condor import attributes
from corebench.condor.attributes import INT32_MAX
from corebench.measure.score import REFERENCE_KFLOPS
from corebench.state.scores import scores_of
from corebench.state.status import Status
from tests import fakes
from tests.fakes import cores, history_of, result

NODE = fakes.node(cores(2))


def ad_for(score, node=NODE):
    history = history_of(node, *(result(1, [kind.cpus[0]], score) for kind in node.kinds))
    return attributes.build(node, scores_of(history, node, len(node.usable)), Status.OK)


def read_back(values, parser=classad2.ParserType.Old):
    text = attributes.lines(values)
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
    assert len(attributes.lines(values).splitlines()) == len(values)


@pytest.mark.parametrize("value", [math.nan, math.inf, 2**63, 'a"b', "a\nb", b"x"])
def test_what_would_read_back_wrong_is_refused(value):
    with pytest.raises(ValueError, match="cannot be written"):
        attributes.literal(value)


def test_without_results_the_same_names_are_published_as_undefined():
    waiting = attributes.build(NODE, None, Status.WAITING).values
    assert waiting.keys() == ad_for(100).values.keys()
    assert "CoreBenchScore = undefined\n" in attributes.lines(waiting)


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
        len(attributes.cron_ad(attributes.for_slots(ad_for(1.23, node).values, 2**40), "corebench"))
        <= select.PIPE_BUF
    )


@pytest.mark.parametrize(("deadline", "status"), [(1, "stale"), (2**40, "ok")])
def test_the_status_expires_by_itself(deadline, status):
    assert read_back(attributes.for_slots(ad_for(100).values, deadline))["CoreBenchStatus"] == status
