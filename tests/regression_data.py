"""Generated tables whose truth is known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def wandering(count, seed):
    """y is 3x plus an AR(0.95) level, whose steps have a deviation of 1."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, count)
    return x, 3 * x + lfilter([1], [1, -0.95], rng.normal(size=count))


def shops(count, seed=0):
    """Columns of many types, each of which matters, with gaps. The least error is 0.8."""
    rng = np.random.default_rng(seed)
    load, city, size = (
        rng.uniform(0, 5, count),
        rng.integers(4, size=count),
        rng.integers(3, size=count),
    )
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(200, size=count), "D")
    gap, is_open = rng.random(count) < 0.1, rng.random(count) < 0.5
    frame = pd.DataFrame(
        {
            "load": np.where(gap, np.nan, load),
            "city": pd.Series([["Oslo", "Rome", "NA", np.nan][i] for i in city], dtype=object),
            "size": pd.Categorical(10 * size),
            "open": pd.array(is_open, "boolean"),
            "day": days,
        }
    )
    y = np.where(gap, -3, 2 * load) + 4 * city + 5 * (size == 1) + 3 * is_open
    return frame, y + 0.05 * days.day_of_year.to_numpy() + rng.normal(size=count)
