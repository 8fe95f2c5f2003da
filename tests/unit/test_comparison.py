import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.state.comparison import CLOCK_DROP, FULL, band, change, level, to_past, to_peers

LEVELS = st.integers(0, FULL)


@given(LEVELS, LEVELS, st.floats(0, 0.25), st.sampled_from([0.5, 1, 2]))
def test_clocks_that_fall_as_a_node_fills_are_no_change(now, then, drop, shape):
    def speed(at):
        return 1 - drop * ((at / FULL) ** 2) ** shape

    assert to_past(speed(now), now, speed(then), then) == pytest.approx(1)


@given(LEVELS, LEVELS, st.floats(0.1, 0.99))
def test_an_emptier_node_explains_no_loss_and_a_fuller_one_only_so_much(now, then, ratio):
    found = to_past(ratio, now, 1, then)
    assert found == ratio if now <= then else ratio <= found <= ratio / (1 - CLOCK_DROP) + 1e-9


@pytest.mark.parametrize(
    ("ratios", "needed", "found"),
    [
        ([0.9] * 3, 3, -1),
        ([1.1] * 3, 3, 1),
        ([0.9, 1.1, 0.9], 3, 0),
        ([0.9] * 2, 3, 0),
        ([0.9, 1], 1, -1),
        ([0.94], 1, 0),
    ],
)
def test_a_change_needs_enough_rounds_on_one_side(ratios, needed, found):
    assert change(ratios, 0.07, needed) == found


def test_of_two_peers_the_slow_one_stands_out():
    assert [to_peers(speed, [50, 100]) for speed in (50, 100)] == [0.5, 1]


def test_bands_are_quarters():
    assert [band(level(share)) for share in (0, 0.2, 0.3, 0.45, 0.6, 0.8, 1)] == [0, 0, 1, 1, 2, 3, 3]
