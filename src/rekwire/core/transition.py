"""One step of experience."""

from typing import NamedTuple

from rekwire.core.arrays import Bools, Floats


class Transition(NamedTuple):
    """One step, checked and in the agent's own terms. Its arrays must not be changed."""

    state: Floats
    mask: Bools
    stage: int
    action: int
    reward: float
    next_state: Floats
    next_mask: Bools
    terminated: bool  # a real ending: nothing more can be earned
    last: bool  # the episode is over, by an ending or by a time limit
    action_vector: Floats  # what was applied; a logged action may lie between grid points
