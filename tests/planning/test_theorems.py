import math

import pytest

from rekwire import RekwireError
from rekwire.planning import theorems


def test_theorem_1_sums_over_the_later_stages():
    bounds = theorems.theorem_1(3, [5, 7, 11], epsilon=0.1, delta=0.01, distance=[0, 0, 0.2])
    assert bounds.passes.tolist() == [23, 18, 11]
    assert bounds.total_passes == 1 * 5 + 2 * 7 + 3 * 11
    assert bounds.errors == pytest.approx([1.5, 1.2, 0.9])
    assert bounds.confidence == pytest.approx(0.97)


def test_theorem_2_asks_the_learner_at_the_papers_accuracy():
    asked = []
    bound = theorems.theorem_2(2, lambda *point: asked.append(point) or 10, 0.4, math.exp(-3))
    assert asked == [(0.05, math.exp(-3) / 4)]
    assert bound.at_most == pytest.approx(20 * 13)


def test_the_agnostic_bound_follows_the_slides():
    assert theorems.backup_error(0.01, 0.02, 0.5, 2) == pytest.approx(0.03)
    error = math.exp(-2)
    bound = theorems.agnostic_rmax(error, 100, 0.9, 10, delta=0.1, planner_error=1)
    assert bound == pytest.approx((50 * error + 1, 20 / error * (100 + math.log(200)), 0.8))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: theorems.theorem_1(3, [1, 2], 0.1, 0.1),
        lambda: theorems.theorem_1(3, -1, 0.1, 0.1),
        lambda: theorems.theorem_2(3, 10, 0.1),
        lambda: theorems.agnostic_rmax(0.1, 10, 1.0, 10),
        lambda: theorems.agnostic_rmax(0.1, 10, 0.9, 10, delta=0.6),
    ],
)
def test_bad_input_is_refused(attempt):
    with pytest.raises(RekwireError):
        attempt()
