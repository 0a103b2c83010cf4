"""A log as episodes, split into halves that are fitted and halves that are held out."""

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.continuous.steps import Trajectories
from rekwire.planning.rollouts.advice import settings


class Halves:
    """Of the first `count` steps. An episode is a chain of them, or `length` steps of a longer one.

    `fitted` flags the steps of each half. `starts` has, for each half, the first rows of episodes
    that it lacks; or of any, if there are too few to hold some out.
    """

    def __init__(
        self, steps: Trajectories, count: int, length: int, rng: np.random.Generator
    ) -> None:
        is_first = steps.depths[:count] % length == 0
        self._steps, self.length, self._numbers = steps, length, np.cumsum(is_first) - 1
        self._firsts, self._lengths = np.flatnonzero(is_first), np.bincount(self._numbers)
        self._ended = steps.ended[self._firsts + self._lengths - 1]
        # A short piece may begin anywhere, as after a missing reading, or in a shuffled log.
        is_whole = self._ended | (2 * self._lengths >= length)
        self.has_episodes = bool(2 * self._lengths @ is_whole >= count)
        self._usable = usable = np.flatnonzero(is_whole | (not self.has_episodes))
        self.holds_out = len(usable) >= settings.FEWEST_EPISODES
        groups = self._numbers if self.holds_out else np.arange(count) * 8 // count
        sides = np.array([rng.permutation(groups[-1] + 1) % 2 == 0 for _ in range(settings.SPLITS)])
        if self.holds_out:
            sides[:, usable] = [rng.permutation(len(usable)) % 2 == 0 for _ in sides]
        sides = np.vstack([sides, ~sides])
        others = [usable[~side[usable]] if self.holds_out else usable for side in sides]
        self._played = np.array([np.resize(rng.permutation(x), settings.LANES) for x in others])
        self.fitted: Bools = sides[:, groups]
        self.starts: Ints = self._firsts[self._played]

    @property
    def lengths(self) -> Ints:
        """The steps for which each of `starts` shows what is earned."""
        lengths: Ints = np.where(self._ended, self.length, self._lengths)[self._played]
        return lengths

    def returns(self, rewards: Floats, discount: float) -> Floats:
        """Those that followed `starts`, given a reward for each step."""
        stages = np.arange(len(self._numbers)) - self._firsts[self._numbers]
        totals = np.bincount(self._numbers, rewards[: len(stages)] * discount**stages)
        return np.asarray(totals[self._played], float)

    def scheduled(self) -> Bools:
        """The columns that go alike in all episodes, as a set point does, while others do not."""
        rows = self._firsts[self._usable, None] + np.arange(self._lengths[self._usable].min())
        is_alike: Bools = (np.ptp(self._steps.after[rows], axis=0) == 0).all(axis=0)
        return is_alike & (self.has_episodes and self.holds_out and not is_alike.all())
