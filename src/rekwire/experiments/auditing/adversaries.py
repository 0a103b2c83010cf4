"""Adversaries: random, adaptive, and those of the lower bounds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from rekwire.core.arrays import Floats
from rekwire.experiments.auditing.problems import Problem
from rekwire.learners.base import KwikLearner


class RandomAdversary:
    """Asks about inputs drawn uniformly, until `patience` in a row have been predicted."""

    def __init__(self, problem: Problem, random: Generator, patience: float = math.inf) -> None:
        self.problem, self._random, self._patience = problem, random, patience
        self._index = self._streak = 0

    def query(self, learner: KwikLearner) -> Any:
        if self._streak >= self._patience:
            return None
        self._index = int(self._random.random() * len(self.problem.inputs))
        return self.problem.inputs[self._index]

    def label(self) -> Any:
        self._streak = 0
        return self.problem.noise(self.problem.concept[self._index], self._random)

    def error(self, prediction: Any) -> float:
        self._streak += 1
        return self.problem.error(self._index, prediction)


class AdaptiveAdversary(RandomAdversary):
    """Looks at all the learner's answers, asks for the worst, then presses where it is unsure.

    It repeats the hardest unknown input until that is known, which wastes the most passes and
    catches each prediction at its earliest. It stops when every input is known.
    """

    _plan: Iterator[int] | None = None

    def query(self, learner: KwikLearner) -> Any:
        self._plan = self._plan or self._indices(learner)
        self._index = next(self._plan, -1)
        return None if self._index < 0 else self.problem.inputs[self._index]

    def _indices(self, learner: KwikLearner) -> Iterator[int]:
        unknown = list(range(len(self.problem.inputs)))
        for round_ in range(1, 2**62):
            # A look at everything is dear, so later ones are spaced out.
            if round_ & (round_ - 1) == 0 or not unknown:
                answers = list(enumerate(map(learner.predict_one, self.problem.inputs)))
                unknown = [i for i, answer in answers if answer is None]
                errors = {i: self.problem.error(i, a) for i, a in answers if a is not None}
                if errors:
                    yield max(errors, key=errors.__getitem__)
                if not unknown:
                    return
            self._streak = 0
            while not self._streak:
                yield unknown[0]
            del unknown[0]


class SilentAdversary:
    """The adversary of the linear lower bounds: it answers 0 to every pass.

    It commits to no concept. If weights θ fit all its answers within `distance`, so do -θ, and
    a prediction p at a new x is charged the error |p| + θ·x + `distance` that one of them would
    give. It tries θ along x, with length at most `norm`. Each input is repeated until known.
    """

    def __init__(self, inputs: Floats, distance: float, norm: float = 1.0) -> None:
        self.inputs, self._distance, self._norm = inputs, distance, norm
        self._index = 0
        self._answered = np.zeros(len(inputs), bool)

    def query(self, learner: KwikLearner) -> Floats | None:
        return self.inputs[self._index].copy() if self._index < len(self.inputs) else None

    def label(self) -> float:
        self._answered[self._index] = True
        return 0.0

    def error(self, prediction: Any) -> float:
        x, answered = self.inputs[self._index], self._answered[self._index]
        self._index += 1
        error = abs(float(prediction))
        if not answered:
            overlap = np.abs(self.inputs[self._answered] @ x).max(initial=0.0)
            stretch = self._norm / math.sqrt(x @ x)
            if overlap * stretch > self._distance:
                stretch = self._distance / overlap
            error += stretch * float(x @ x) + self._distance
        return error if error == error else math.inf


def corners(dimension: int, limit: int = 2**14) -> Floats:
    """The first `limit` of the 2^(d-1) inputs (1, ±1, …, ±1)/d.

    They are so far from parallel that at ε < 2D/(d - 2) a sound learner must pass on every one.
    """
    numbers = np.arange(min(2 ** (dimension - 1), limit))
    bits = numbers[:, None] >> np.minimum(np.arange(dimension)[::-1], 62) & 1
    inputs: Floats = (1 - 2 * bits) / dimension
    return inputs


def golden_circle(count: int, dimension: int = 2) -> Floats:
    """Inputs of one length in a plane, each turned by the golden angle, so none repeats.

    At accuracy exactly 2D, a sound learner must pass on every one.
    """
    angles = np.arange(count) * math.pi * (3 - math.sqrt(5))
    inputs = np.zeros((count, dimension))
    inputs[:, 0], inputs[:, 1] = np.cos(angles), np.sin(angles)
    return inputs / math.sqrt(2)
