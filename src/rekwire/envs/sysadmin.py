"""A ring of computers that drag each other down, after Guestrin, Koller and Parr (2001)."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.random import Random
from rekwire.core.spaces import MAX_ACTIONS
from rekwire.envs.compiled import CompiledEnv

_SAFE, _EXPOSED, _RECOVERY = 0.95, 0.7, 0.05


@jit.part
class _Ring(NamedTuple):
    state: Floats
    coupling: float
    random: Random

    def reset(self, seed: int) -> None:
        self.random.restart(seed)
        for machine in range(len(self.state)):
            self.state[machine] = 1.0

    def step(self, action: int) -> tuple[float, bool, bool]:
        state, working = self.state, 0.0
        neighbour, strain = state[-1], self.coupling * (1 - state[0])
        for machine in range(len(state)):
            chance = (_SAFE if neighbour else _EXPOSED) - strain if state[machine] else _RECOVERY
            neighbour = state[machine]
            working += neighbour
            state[machine] = 1.0 if self.random.uniform() < chance or machine == action else 0.0
        return working / len(state), False, False


class SysAdmin(CompiledEnv):
    """Keep a ring of machines running. A step pays the share that works when it begins.

    Action i reboots machine i, which then works for sure; the last action does nothing. A working
    machine stays up with probability 0.95, or 0.7 if the one before it is down. A failed one
    recovers with probability 0.05. While machine 0 is down, every working machine's chance is
    lower by `coupling`: a dependence that `parents` leaves out.
    """

    reward_range = (0.0, 1.0)

    def __init__(self, machines: int = 10, coupling: float = 0.0) -> None:
        self.machines = checks.whole("machines", machines, 2, MAX_ACTIONS - 1)
        self.coupling = checks.non_negative("coupling", coupling)
        if coupling > _EXPOSED:
            raise BadValueError(f"coupling is {coupling}; it must be at most {_EXPOSED}.")
        world = _Ring(np.ones(self.machines), self.coupling, Random.new(0))
        super().__init__(world, spaces.MultiBinary(self.machines), self.machines + 1)

    @property
    def parents(self) -> list[list[int]]:
        """For each machine, itself and the one before it, as `models.Factored` takes them."""
        return [sorted({(i - 1) % self.machines, i}) for i in range(self.machines)]

    @property
    def distance(self) -> float:
        """The D of `models.Factored` with `parents`: half the coupling for each machine it hits."""
        return (self.machines - 2) * self.coupling / 2
