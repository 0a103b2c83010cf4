"""A recommendation that keeps to what the data's controller did, unless the data shows better."""

import numpy as np

from rekwire.core.arrays import Bools, Ints
from rekwire.models.finite.folds import Folds
from rekwire.models.finite.tally import Tally
from rekwire.planning.baseline.frequencies import Frequencies
from rekwire.planning.baseline.gain import forecast_gain


class Adviser:
    """Advice among the `allowed` pairs that were tried, for a tally as it is now."""

    def __init__(self, tally: Tally, allowed: Bools) -> None:
        self.tally, self.version, self.allowed = tally, tally.version, allowed
        self.model = Frequencies.of(tally)
        self.advice = self.model.advise(self.model.tried & allowed)

    def action(self, node: int, stage: int, mask: Bools) -> int:
        """The advice, or -1 if there is none."""
        if not 0 <= node < len(self.allowed):
            return -1
        actions = self.advice.actions
        if (action := actions.item(self.model.at(actions, stage), node)) < 0 or mask[action]:
            return int(action)
        visits = self.model.visits[node] * self.allowed[node] * mask  # a narrower mask than before
        return int(visits.argmax()) if visits.any() else -1

    def policy(self) -> Ints:
        """`action` for each row and node of the tally."""
        actions, stages = self.advice.actions, self.tally.objective.horizon or 1
        rows = [self.model.at(actions, stage) for stage in range(stages * self.tally.staged or 1)]
        return actions[rows].astype(np.int64)

    def habit(self, mask: Bools) -> int:
        """The action most often taken anywhere."""
        return int(np.where(mask, self.model.visits.sum(axis=0), -1).argmax())

    def gain(self, folds: Folds) -> tuple[float, float] | None:
        """What the advice earns over the logged controller, if `folds` hold all of the tally."""
        return forecast_gain(self.tally, folds, self.advice, self.allowed)
