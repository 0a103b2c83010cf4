"""The actions that keep to the limits, and the departures from a fallback that are affordable."""

from functools import cached_property

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.core.operating_limits import Limits
from rekwire.models.finite.tally import Tally
from rekwire.planning.baseline import settings
from rekwire.planning.baseline.adviser import Adviser
from rekwire.planning.baseline.frequencies import Frequencies
from rekwire.planning.baseline.risk import Reach, later_risk, safest
from rekwire.planning.baseline.shortcuts import worth_trying
from rekwire.planning.table_forecasts import known_pairs


class SafeSet:
    """What a tally, as it is now, shows to be safe. Its tables are by node and action."""

    def __init__(self, tally: Tally, limits: Limits | None, has_fallback: bool) -> None:
        self.tally, self.version, self.model = tally, tally.version, Frequencies.of(tally)
        nodes, masks = np.arange(len(tally)), tally.masks.array
        self.suggested = tally.suggestions(nodes)
        self._trusted = self.model.tried & masks
        if has_fallback:  # a policy leaves any other action to the fallback
            self._trusted &= known_pairs(tally)[0] | (self.suggested > 0)
        self._first = imagined = np.zeros(masks.shape)
        if limits:
            reach = Reach(tally, nodes, limits, has_fallback)
            self._first, imagined = reach.risk, reach.recovery_risk() if has_fallback else imagined
        # Without a fallback, the way out of a state may have to be an untried action.
        self.usable = self._or_any(self._trusted) if has_fallback else masks
        self.later = imagined + later_risk(self.model, self._first, self.usable)
        self.allowed = masks & safest(self._first + self.later, self.usable)

    @cached_property
    def adviser(self) -> Adviser:
        """The recommendation, which counts on no untried action."""
        usable = self._or_any(self._trusted)
        risk = self._first + later_risk(self.model, self._first, usable)
        return Adviser(self.tally, self._trusted & self.allowed & safest(risk, usable))

    def _or_any(self, pairs: Bools) -> Bools:
        return np.where(pairs.any(axis=1, keepdims=True), pairs, self.tally.masks.array)


class Departures:
    """What leaving the recommendation loses, and what it may find, in the next episode."""

    def __init__(self, safe: SafeSet) -> None:
        self.safe, self._advice, model = safe, safe.adviser.advice, safe.model
        self._fallback_values = model.values(safe.suggested)
        self._firsts = np.searchsorted(model.owners, np.arange(model.visits.size + 1))
        start = int(safe.suggested.any(axis=1).argmax())  # nodes are in order of discovery
        values, advised = self._values(0)[:, None], self._advice.actions[-1]
        q = model.expect(worth := model.worth(self._values(1)))
        errors, allowance = model.errors(worth, q), self.allowance(start, 0)
        # An untried action may lose as much as any has, among those whose sequel is known.
        is_clear = model.expect(model.following(1.0 * (advised < 0))) == 0
        is_clear &= safe.allowed & model.tried & (advised >= 0)[:, None]
        worst = (values - q - settings.HOPE * errors).max(where=is_clear, initial=0)
        self._blind_loss = max(worst, allowance / settings.BLIND_TRIES)
        usual = np.where(model.tried, model.expect(model.rewards), model.rewards.min(initial=0))
        self._shocks = np.where(safe.suggested > 0, -np.inf, usual - allowance)
        losses = np.where(model.tried, (values - q).clip(0), self._blind_loss)
        is_open = safe.allowed & (losses <= allowance) & (advised >= 0)[:, None]
        hopes = np.minimum(q + settings.HOPE * errors - values, allowance - losses)
        is_other = np.arange(model.shape[1]) != advised[:, None]
        tiny = 1e-6 * model.scale  # with nothing to lose, a try is still worth a walk
        self.hopes = np.where(model.tried, hopes - tiny, allowance - losses + tiny)
        self.hopes *= is_open & is_other & worth_trying(safe.tally, model, safe.allowed)
        self.routes = np.zeros(model.shape)  # the worth of the best try that lies further on
        for _ in range(settings.ROUTE_SWEEPS):
            best = np.maximum(self.hopes, self.routes).max(axis=1, initial=0)
            onward = settings.ROUTE_DISCOUNT * model.expect(model.following(best)) - losses
            before, self.routes = self.routes, onward.clip(0) * is_open
            if (self.routes <= 1.001 * before).all():
                break

    def allowance(self, node: int, stage: int) -> float:
        """What an episode may lose: most of the fallback's return, and of the gain over that."""
        fallback = self._fallback_values[self.safe.model.at(self._fallback_values, stage), node]
        gain = max(self._values(stage)[node] - fallback, 0)
        return float(settings.ALLOWANCE * (abs(fallback) + gain))

    def loss(self, node: int, stage: int, action: int) -> float:
        """What taking `action` is expected to lose against the recommendation."""
        model, pair = self.safe.model, node * self.safe.model.shape[1] + action
        if not model.tried[node, action]:
            return float(self._blind_loss)
        rows, later = slice(*self._firsts[pair : pair + 2]), self._values(stage + 1)
        targets = model.targets[rows]
        following = model.objective.discount * later.take(targets, mode="clip")
        q = model.odds[rows] @ (model.rewards[rows] + following * (targets < len(later)))
        return max(float(self._values(stage)[node] - q), 0.0)

    def is_shock(self, node: int, action: int, reward: float) -> bool:
        """Whether one step that the fallback would not have taken has cost a whole allowance."""
        return bool(reward < self._shocks[node, action])

    def _values(self, stage: int) -> Floats:
        return np.asarray(self._advice.values[self.safe.model.at(self._advice.values, stage)])
