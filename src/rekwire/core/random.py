"""Random streams that compiled code can carry and a saved file can hold."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import part, portable

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@portable
def scramble(word: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function (Steele, Lea and Flood 2014), on a word or an array."""
    word = (word ^ (word >> np.uint64(30))) * _FIRST
    word = (word ^ (word >> np.uint64(27))) * _SECOND
    return word ^ (word >> np.uint64(31))


def derive_seeds(seed: int, purpose: str, first: int, count: int) -> Ints:
    """Seeds number `first` onwards of the sequence that `seed` and `purpose` name."""
    origin = np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)
    words = scramble(origin + np.arange(first, first + count, dtype=np.uint64) * _STRIDE)
    return (words >> np.uint64(1)).astype(np.int64)


@part
class Random(NamedTuple):
    """A SplitMix64 stream. From Python, call its methods through `bind`."""

    word: NDArray[np.uint64]

    @classmethod
    def new(cls, seed: int, purpose: str = "") -> Self:
        """Streams of one seed and different purposes are independent."""
        return cls(derive_seeds(seed, purpose, 0, 1).astype(np.uint64))

    def restart(self, seed: int) -> None:
        self.word[0] = np.uint64(seed)
        self.word[0] = scramble(self.word[0])

    def uniform(self) -> float:
        """A draw from [0, 1)."""
        self.word[0] += _STRIDE
        return float(np.int64(scramble(self.word[0]) >> np.uint64(11))) * 2.0**-53

    def integer(self, count: int) -> int:
        """A draw from 0 to `count` - 1."""
        return int(self.uniform() * count)

    def normal(self) -> float:
        """A standard normal draw, by Marsaglia's polar method."""
        while True:
            u, v = 2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0
            radius = u * u + v * v
            if 0.0 < radius < 1.0:
                return u * math.sqrt(-2.0 * math.log(radius) / radius)

    def argmax(self, values: Floats, mask: Bools) -> int:
        """The allowed index with the highest value; ties are broken at random."""
        best, ties = -1, 0
        for index in range(len(values)):
            if not mask[index]:
                continue
            if best < 0 or values[index] > values[best]:
                best, ties = index, 1
            elif values[index] == values[best]:
                ties += 1
                if self.uniform() * ties < 1.0:
                    best = index
        return best


@portable
def first_argmax(values: Floats, mask: Bools) -> int:
    """The first allowed index with the highest value, for choices that must draw nothing."""
    best = -1
    for index in range(len(values)):
        if mask[index] and (best < 0 or values[index] > values[best]):
            best = index
    return best
