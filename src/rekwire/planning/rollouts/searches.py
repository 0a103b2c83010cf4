"""When training is a search, which heads for the unknown instead of for reward."""

import math

import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats
from rekwire.core.saveable import Saveable, State
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.settings import SAMPLE
from rekwire.planning.rollouts import settings


class SearchSchedule(Saveable):
    """Searches until something worth having is seen, then ever more rarely if learning stalls."""

    _cache = ("_episodes", "_searches", "is_on", "is_informed", "progress")

    def __init__(self, model: Dynamics) -> None:
        self.model, self._episodes, self._searches = model, 0, 0
        self.is_on = False
        self.is_informed = False  # whether anything seen makes one policy better than another
        self.progress = math.inf  # the change in the actor's simulated return, in this episode

    def begin_episode(self, has_actor: bool) -> None:
        is_due = not (self.is_on or self.model.has_fallback) and self._is_due(has_actor)
        self._episodes, self._searches = self._episodes + 1, self._searches + int(is_due)
        self.is_on = is_due or not self.is_informed
        self.progress = 0.0 if has_actor else math.inf

    def notice(self) -> bool:
        """Whether the latest step is the first to inform it, which ends a search."""
        steps = self.model.steps
        if self.is_informed or not _is_informative(steps.rewards[[0, -1]], steps.ended[-1:]):
            return False
        self.is_informed, self.is_on = True, False
        return True

    def is_stuck(self, stage: int) -> bool:
        """Whether the last stretch of this episode stood still at a low reward, as in a wedge.

        An actor's noise does not free it, and more steps there would teach nothing.
        """
        model, steps = self.model, self.model.steps
        length = settings.STUCK_STRIDES * model.stride
        end = len(steps) - stage % length
        if min(stage, end) < length or model.has_fallback or model.fit is None:
            return False
        last = slice(end - length, end)
        motion = steps.after[last].std(axis=0) / model.fit.scales.observations.spread
        is_still = np.sqrt(np.mean(motion**2)) < settings.STILL
        return bool(is_still and steps.rewards[last].max() < np.median(steps.rewards[-SAMPLE:]))

    def notice_all(self) -> None:
        """Take in steps that were loaded."""
        self.is_informed = _is_informative(self.model.steps.rewards, self.model.steps.ended)

    def _is_due(self, has_actor: bool) -> bool:
        """Whether learning has stalled, or sparse rewards may hide a better prize.

        Where lasting is what pays, a search is likelier to end the episode than to find one.
        """
        steps = self.model.steps
        rewards, actions = steps.rewards[-SAMPLE:], steps.actions[-SAMPLE:]
        size = np.abs(rewards[-self.model.horizon :]).sum() or np.abs(rewards).sum()
        is_blind = has_actor and _only_price_actions(rewards, actions)
        is_sparse = is_blind or len(np.unique(rewards)) < len(rewards) / 2
        pays_to_last = steps.ended.any() and np.median(rewards) > 0
        is_stalled = self.progress < settings.STALL * size
        if not (is_blind or is_stalled or (is_sparse and not pays_to_last)):
            return False
        rate = settings.SPARSE_SEARCHES if is_sparse else settings.SEARCHES
        return self._searches + 1 <= rate * math.sqrt(self._episodes)

    def restore_cache(self, cache: State) -> None:
        super().restore_cache(cache)
        checks.whole("episodes", self._episodes, 0)


def _is_informative(rewards: Floats, ended: Bools) -> bool:
    """Rewards differ, or an ending cut short a stream of them."""
    return bool(np.ptp(rewards) or (ended.any() and rewards[0]))


def _only_price_actions(rewards: Floats, actions: Floats) -> bool:
    """Whether the action alone explains the rewards, as when only effort has been charged."""
    terms = np.hstack([np.ones((len(actions), 1)), actions, np.abs(actions), actions**2])
    if len(terms) < 4 * terms.shape[1]:
        return False
    errors = rewards - terms @ np.linalg.lstsq(terms, rewards)[0]
    return bool(errors.var() < settings.UNEXPLAINED * rewards.var())
