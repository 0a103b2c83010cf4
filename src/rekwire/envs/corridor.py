"""A corridor whose lanes are nearly alike, to exercise state aggregation."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.random import Random
from rekwire.envs.compiled import CompiledEnv

_GRIP = 0.5


@jit.part
class _Corridor(NamedTuple):
    state: Floats
    length: int
    lanes: int
    tilt: float
    random: Random

    def reset(self, seed: int) -> None:
        self.random.restart(seed)
        self.state[0], self.state[1] = 0.0, self.random.integer(self.lanes)

    def step(self, action: int) -> tuple[float, bool, bool]:
        place, lane = self.state[0], self.state[1]
        chance = _GRIP + (self.tilt if action == lane % 2 else -self.tilt)
        moved = place + (1 if self.random.uniform() < chance else -1) if action < 2 else place
        self.state[0] = min(max(moved, 0.0), self.length - 1.0)
        self.state[1] = self.random.integer(self.lanes)
        return place / (self.length - 1), False, False


class NoisyCorridor(CompiledEnv):
    """The observation is (place, lane). A step pays the share of the corridor behind the agent.

    Actions 0 and 1 move one place up with probability 0.5 and else one down; action 2 stays. The
    lane is redrawn at each step. It adds `tilt` to the chance of the action that matches its
    parity, and takes it from the other. So clustering by place has D = `tilt`.
    """

    reward_range = (0.0, 1.0)

    def __init__(self, length: int = 5, lanes: int = 20, tilt: float = 0.0) -> None:
        self.length = checks.whole("length", length, 2, 2**31)
        self.lanes = checks.whole("lanes", lanes, 1, 2**31)
        self.tilt = self.distance = checks.non_negative("tilt", tilt)
        if tilt > _GRIP:
            raise BadValueError(f"tilt is {tilt}; it must be at most {_GRIP}.")
        world = _Corridor(np.zeros(2), self.length, self.lanes, self.tilt, Random.new(0))
        super().__init__(world, spaces.MultiDiscrete([self.length, self.lanes]), 3)

    @staticmethod
    def cluster(observation: Any) -> int:
        """The place, as `models.Aggregated` takes it."""
        return int(observation[0])
