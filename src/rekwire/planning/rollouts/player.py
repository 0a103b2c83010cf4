"""The recommended policy of the rollouts planner, in NumPy."""

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.continuous.encoding import ActionCoding, no_past, remembered
from rekwire.planning.rollouts.actor import FrozenActor, choice
from rekwire.planning.rollouts.safety_filter import SafetyFilter


class Player:
    """Plays a frozen actor through any `safety` filter, and remembers as much as those need."""

    def __init__(
        self, frozen: FrozenActor | None, coding: ActionCoding, safety: SafetyFilter | None
    ) -> None:
        self.frozen, self.coding, self.safety = frozen, coding, safety
        self._lags = safety.forecaster.basis.lags if safety else 0
        self.reset()

    def reset(self) -> None:
        if self.frozen:
            frame = self.frozen.coordinates
            self._past = no_past(max(frame.reach, self._lags), len(frame.centre), self.coding.size)

    def __call__(self, state: Floats, stage: int, mask: Bools, recall: bool = True) -> Floats:
        if self.frozen is None:
            return choice(self.coding, np.zeros(self.coding.outputs), mask)
        frame, coding = self.frozen.coordinates, self.coding
        output = self.frozen.output(frame.states(np, state, self._past), stage, recall)[0]
        action = choice(coding, output, mask)
        if self.safety:
            action = self.safety(state, self._past[: self._lags], mask, action)[0]
        if len(self._past):
            self._past = remembered(np, self._past, state, coding.features(action[None])[0])
        return action

    def take(self, action: Floats) -> None:
        if self.frozen and len(self._past):
            self._past[0, -1 - self.coding.size : -1] = self.coding.features(action[None])[0]
