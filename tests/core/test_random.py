import numpy as np
import scipy.stats

from rekwire.core.jit import bind
from rekwire.core.random import Random, derive_seeds


def test_the_stream_is_splitmix64():
    # The reference implementation's first output from the state 0.
    assert bind(Random(np.zeros(1, np.uint64))).uniform() == (0xE220A8397B1DCDAF >> 11) / 2**53


def test_draws_have_their_laws():
    draw = bind(Random.new(0))
    assert scipy.stats.kstest([draw.uniform() for _ in range(5000)], "uniform").pvalue > 0.01
    assert scipy.stats.kstest([draw.normal() for _ in range(5000)], "norm").pvalue > 0.01
    values, mask = np.array([1.0, 2, 2, 9, 2]), np.array([1, 1, 1, 0, 1], bool)
    counts = np.bincount([draw.argmax(values, mask) for _ in range(3000)])
    assert counts[0] == counts[3] == 0
    assert scipy.stats.chisquare(counts[[1, 2, 4]]).pvalue > 0.01


def test_seeds_depend_on_their_number_and_purpose_alone():
    seeds = derive_seeds(7, "train", 0, 100)
    assert seeds[40:].tolist() == derive_seeds(7, "train", 40, 60).tolist()
    others = derive_seeds(7, "evaluate", 0, 100), derive_seeds(8, "train", 0, 100)
    assert len(set(np.concatenate([seeds, *others]))) == 300
