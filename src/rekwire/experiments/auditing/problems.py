"""A problem, as Szita and Szepesvári (2011) define it: inputs, a concept, noise and a norm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from rekwire.core.errors import BadValueError

Noise = Callable[[Any, Generator], Any]
"""Draws a label whose mean is the concept's value. An outcome's index stands for its one-hot."""


def exact(value: Any, random: Generator) -> Any:
    """No noise."""
    return value


def gaussian(deviation: float) -> Noise:
    """Normal noise, independent in each coordinate."""

    def draw(value: Any, random: Generator) -> Any:
        return value + deviation * random.standard_normal(getattr(value, "shape", None) or None)

    return draw


def categorical(law: Any, random: Generator) -> int:
    """The index of an outcome drawn from `law`."""
    return min(int(np.cumsum(law).searchsorted(random.random(), "right")), len(law) - 1)


def l1(difference: Any) -> float:
    """The sum of absolute values; for a number, its absolute value."""
    return float(abs(difference) if isinstance(difference, float) else np.abs(difference).sum())


def total_variation(difference: Any) -> float:
    """Half the L1 norm."""
    return l1(difference) / 2


@dataclass(frozen=True)
class Problem:
    """`concept[i]` is the truth at `inputs[i]`. List the inputs from hardest to easiest."""

    inputs: Sequence[Any]
    concept: Sequence[Any]
    noise: Noise = exact
    norm: Callable[[Any], float] = l1

    def __post_init__(self) -> None:
        if not 0 < len(self.inputs) == len(self.concept):
            raise BadValueError("A problem needs at least one input, and a value for each.")

    def error(self, index: int, prediction: Any) -> float:
        """How far `prediction` is from the truth at input `index`; infinite if it is NaN."""
        truth = self.concept[index]
        if not isinstance(prediction, float) or not isinstance(truth, float):
            prediction = np.reshape(prediction, np.shape(truth))
        error = self.norm(prediction - truth)
        return error if error == error else np.inf
