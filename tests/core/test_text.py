import pytest
from hypothesis import given
from hypothesis import strategies as st

from rekwire.core.text import bounds_text, text_table


@pytest.mark.parametrize(
    ("bounds", "text"),
    [
        ((7e-10, 1.0), ("0", "1")),
        ((-0.0, 0.97741), ("0", "0.978")),
        ((-3.0, -3.0), ("-3", "-3")),
        ((-1234.56, 20000.0), ("-1,235", "20,000")),
        ((0.1 + 0.2, 0.7), ("0.3", "0.7")),
    ],
)
def test_bounds_read_well(bounds, text):
    assert bounds_text(*bounds) == text


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2).map(sorted))
def test_printed_bounds_still_hold(bounds):
    low, high = (float(end.replace(",", "")) for end in bounds_text(*bounds))
    assert low <= bounds[0] or low == pytest.approx(bounds[0], rel=1e-13)
    assert high >= bounds[1] or high == pytest.approx(bounds[1], rel=1e-13)


def test_columns_line_up():
    assert text_table(["a", "bb"], [["ccc", 1]]) == "a    bb\nccc  1"
