"""One step of experience."""

import functools
from typing import NamedTuple

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints


@functools.cache
def no_mask(actions: int) -> Bools:
    """The one array that stands where no mask was seen. It allows every action."""
    return np.ones(actions, np.bool_)


class Transition(NamedTuple):
    """One step, checked and in the agent's own terms. Its arrays must not be changed."""

    state: Floats
    mask: Bools
    stage: int
    action: int  # with free columns, the number of its labels
    reward: float
    next_state: Floats
    next_mask: Bools
    terminated: bool  # a real ending: nothing more can be earned
    last: bool  # the episode is over, by an ending or by a time limit
    action_vector: Floats  # what was applied; a free or logged action lies between grid points
    masks_seen: bool  # if not, as in most logs, a mask that allows everything is only a guess


class LoggedEpisodes(NamedTuple):
    """A log in order. Step k goes from row `steps[k]` of `observations` to row `results[k]`."""

    observations: Floats
    steps: Ints
    results: Ints
    actions: Ints
    rewards: Floats
    ended: Bools
    episodes: Ints  # ascending


class Loss(NamedTuple):
    """A logged action whose result the log does not show."""

    state: Floats
    action: int
