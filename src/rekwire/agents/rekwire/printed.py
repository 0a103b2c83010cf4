"""Algorithm 1 of Li and Littman (2010), as a policy."""

import math
from typing import Any, NamedTuple

from rekwire.core import jit
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.random import Random, first_argmax

OFFSET, WAITING = range(2)


@jit.part
class PrintedRule(NamedTuple):
    """Tries an action whose value is unknown, else the best; only known values are backed up.

    The paper trains after the episode. Training each learner one step after its turn is the
    same thing, since it is not asked again until the next episode.
    """

    filler: Any
    fits: Any
    random: Random
    limits: Floats  # the least and the most that a state is worth, a row for each stage
    scale: float
    discount: float
    blocks: int
    roaming: bool  # whether episodes begin at a random stage
    marks: Ints  # the stage at which this episode began, and the slot (or -1) awaiting a label
    seen: Floats  # the features of the latest state acted in
    held: Floats  # the features that await their label, and then the reward
    asked: Floats  # scratch
    q: Floats  # scratch

    def evaluate(self, state: Floats, stage: int, rows: Floats, unknown: float) -> None:
        self.filler.fill(state, stage, rows)
        for action in range(len(self.q)):
            x = rows[action if self.blocks == 1 else 0]
            slot = stage if self.blocks == 1 else stage * self.blocks + action
            answer = self.fits.predict(slot, x) * self.scale
            bounded = min(max(answer, self.limits[stage, 0]), self.limits[stage, 1])
            self.q[action] = bounded if math.isfinite(answer) else unknown

    def train(self, next_value: float) -> None:
        slot, self.marks[WAITING] = self.marks[WAITING], -1
        if slot >= 0 and next_value < math.inf:
            label = (self.held[-1] + self.discount * next_value) / self.scale
            self.fits.learn(slot, self.held[:-1], label)

    def act(self, state: Floats, stage: int, mask: Bools) -> tuple[int, bool]:
        if stage == 0:
            self.marks[OFFSET] = self.random.integer(len(self.limits)) if self.roaming else 0
            self.marks[WAITING] = -1
        self.evaluate(state, (stage + self.marks[OFFSET]) % len(self.limits), self.seen, math.inf)
        action = self.random.argmax(self.q, mask)
        self.train(self.q[action])
        return action, bool(self.q[action] < math.inf)

    def learn(
        self,
        stage: int,
        action: int,
        reward: float,
        next_state: Floats,
        next_mask: Bools,
        terminated: bool,
        last: bool,
    ) -> None:
        stage = (stage + self.marks[OFFSET]) % len(self.limits)
        x = self.seen[action if self.blocks == 1 else 0]
        for k in range(len(x)):
            self.held[k] = x[k]
        self.held[-1] = reward
        self.marks[WAITING] = stage if self.blocks == 1 else stage * self.blocks + action
        complete, next_value = terminated or stage + 1 == len(self.limits), 0.0
        if last and not complete:  # a time limit is no ending
            self.evaluate(next_state, stage + 1, self.asked, math.inf)
            next_value = self.q[first_argmax(self.q, next_mask)]
        if last or complete:
            self.train(next_value)

    def recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        self.evaluate(state, 0 if self.roaming else stage % len(self.limits), self.asked, -math.inf)
        return first_argmax(self.q, mask)
