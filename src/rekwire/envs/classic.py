"""The three problems of Li and Littman (2010). docs/papers.md says what the paper left open."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from rekwire.core import jit
from rekwire.core.arrays import Floats
from rekwire.core.random import Random
from rekwire.envs.compiled import CompiledEnv


@jit.part
class BoxWorld(NamedTuple):
    """A point in a box. A step is a drift, then Gaussian noise, then the walls."""

    rules: Any
    state: Floats
    box: Floats  # the lowest and the highest corner
    noise: float
    random: Random

    def reset(self, seed: int) -> None:
        self.random.restart(seed)
        for k in range(len(self.state)):
            self.state[k] = 0.0
        self.state[0] = self.rules.start_width * self.random.uniform()

    def step(self, action: int) -> tuple[float, bool, bool]:
        state = self.state
        self.rules.drift(state, action)
        for k in range(len(state)):
            moved = state[k] + (self.noise * self.random.normal() if self.noise else 0.0)
            state[k] = min(max(moved, self.box[0, k]), self.box[1, k])
        reward, ended = self.rules.arrive(state)
        return reward, ended, False


class PaperEnv(CompiledEnv):
    """One of the paper's problems. `gymnasium.make` adds its time limit, `horizon`."""

    horizon: ClassVar[int]
    reward_range: ClassVar[tuple[float, float]] = (-1.0, -1.0)
    world: BoxWorld

    def __init__(self, rules: Any, box: list[list[float]], noise: float, actions: int) -> None:
        corners = np.array(box, np.float64)
        world = BoxWorld(rules, np.zeros(len(box[0])), corners, noise, Random.new(0))
        super().__init__(world, spaces.Box(corners[0], corners[1], dtype=np.float64), actions)


@jit.part
class _Lock(NamedTuple):
    start_width: float = 0.0

    def drift(self, state: Floats, action: int) -> None:
        state[0] = state[0] + 0.05 if action else -1.0  # far past the wall, whatever the noise

    def arrive(self, state: Floats) -> tuple[float, bool]:
        return -1.0, state[0] > 0.95


class ContCombLock(PaperEnv):
    """A continuous combination lock: about 20 moves RIGHT (1) in a row open it.

    LEFT (0) goes back to the start. Each step costs 1.
    """

    horizon = 25

    def __init__(self) -> None:
        super().__init__(_Lock(), [[0], [1]], 0.0125, 2)


@jit.part
class _Car(NamedTuple):
    start_width: float = 0.0

    def drift(self, state: Floats, action: int) -> None:
        speed = state[1] + (0.001 * (action - 1) - 0.0025 * math.cos(3 * state[0]))
        speed = min(max(speed, -0.07), 0.07)
        state[0] += speed
        state[1] = 0.0 if state[0] <= -1.2 and speed < 0 else speed

    def arrive(self, state: Floats) -> tuple[float, bool]:
        return -1.0, state[0] >= 0.5


class MountainCar(PaperEnv):
    """The usual car, from rest at position 0, with 75 steps for a climb that needs 71."""

    horizon = 75

    def __init__(self) -> None:
        super().__init__(_Car(), [[-1.2, -0.07], [0.6, 0.07]], 0.0, 3)


@jit.part
class _Express(NamedTuple):
    start_width: float = 1.0

    def drift(self, state: Floats, action: int) -> None:
        state[1 - action % 2] += 0.05 if action < 2 else -0.05

    def arrive(self, state: Floats) -> tuple[float, bool]:
        x, y = state[0], state[1]
        across = (x - min(max(x, 0.1), 0.45)) ** 2 + (y - 0.75) ** 2
        upright = (x - 0.45) ** 2 + (y - min(max(y, 0.4), 0.8)) ** 2
        depth = max(0.0, 0.1 - math.sqrt(min(across, upright)))
        return (-0.5 if x >= 0.85 else -1.0) - 400 * depth, x + y > 1.9


class ExpressWorld(PaperEnv):
    """PuddleWorld with a lane along the east wall, in which a step costs half.

    The actions are north, east, south and west. The start is anywhere on the south wall, and the
    goal is the north-east corner.
    """

    horizon = 45
    reward_range = (-41.0, -0.5)

    def __init__(self) -> None:
        super().__init__(_Express(), [[0, 0], [1, 1]], 0.01, 4)
