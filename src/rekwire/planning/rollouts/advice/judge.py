"""How far to trust an actor that has learned from logs alone, and what that gains."""

import functools
from typing import NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.core.threads import one_thread
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.forecaster import basis_of
from rekwire.models.continuous.settings import SAMPLE
from rekwire.models.continuous.steps import LOGGED
from rekwire.planning.rollouts.actor import FrozenActor
from rekwire.planning.rollouts.advice import settings
from rekwire.planning.rollouts.advice.clone import Clone, TrustRegion
from rekwire.planning.rollouts.advice.episodes import Halves
from rekwire.planning.rollouts.advice.simulator import Simulator
from rekwire.planning.rollouts.player import Player
from rekwire.planning.rollouts.settings import SHIELD_BANDS


class Judgement(NamedTuple):
    advice: TrustRegion
    gain: tuple[float, float] | None


class Judge:
    """For the rows of the model's latest fit."""

    def __init__(self, model: Dynamics, actor: FrozenActor) -> None:
        self.model, self.actor, self._count, steps = model, actor, model.fitted_rows, model.steps
        self._rows = rows = np.unique(np.linspace(0, self._count - 1, SAMPLE).astype(int))
        with one_thread():
            self._basis = basis_of(steps, rows, (model.memory + 1) * model.stride)
            clone, self._errors = Clone.fit(steps, rows, self._basis)
        seen = np.vstack([steps.before[rows], steps.after[rows]])
        self._cloned = TrustRegion.of(clone, seen, steps.vectors[rows], model.coding)

    @classmethod
    def of(cls, model: Dynamics, actor: FrozenActor | None) -> Self | None:
        """None once a fit has had live steps."""
        stages = model.steps.stages[: model.fitted_rows]
        return cls(model, actor) if actor and len(stages) and (stages == LOGGED).all() else None

    def undithered(self) -> list[int]:
        """The columns of the action that the clone explains in nearly every step."""
        coding, (low, high) = self.model.coding, self._cloned.tried
        shares = np.where(np.arange(coding.size) < len(coding.free), settings.DEPARTURE, 0.5)
        departs = np.abs(self._errors) > shares * (high - low) + 1e-9
        by_column = departs @ np.eye(len(coding.actions.free))[coding.columns] > 0
        return np.flatnonzero(by_column.mean(axis=0) < settings.DITHERED).tolist()

    @functools.cached_property
    def judgement(self) -> Judgement:
        """The radius whose gain has the highest low end, or the clone unless that is above 0.

        The logged controller is simulated too. By as much as that misses what held-out episodes
        really earned, each range is wider; if it misses by far, nothing is known.
        """
        model, rng, discount = self.model, np.random.default_rng(0), self.model.objective.discount
        if self._count < settings.FEWEST_STEPS:
            return Judgement(self._cloned, None)
        dither = np.sqrt(np.mean(self._errors**2, axis=0))
        radii = np.array([0 * dither, *np.outer(settings.RADII, dither), 0 * dither + 2])
        halves = Halves(model.steps, self._count, min(model.horizon, settings.MOST_STEPS), rng)
        doubt = settings.UNDITHERED_DOUBT if self.undithered() else settings.DOUBT
        with one_thread(), np.errstate(all="ignore"):
            simulator = Simulator(model, self._basis, self._rows, halves, doubt, rng)
            policies = functools.partial(self._actions, radii, rng)
            rewards, extremes = simulator.play(policies, 1 + len(radii))
        totals = np.cumsum(rewards.T * discount ** np.arange(halves.length), axis=-1).T
        gains = totals[-1, :, 1:] - totals[-1, :, :1]
        forecast = np.take_along_axis(totals[:, :, 0], halves.lengths[None] - 1, axis=0)
        real = halves.returns(model.steps.rewards, discount)
        size = halves.returns(np.abs(model.steps.rewards), discount).mean()
        miss = abs(forecast.mean() - real.mean()) * halves.has_episodes
        if not (np.isfinite(gains).all() and miss <= settings.MOST_MISS * size):
            return Judgement(self._cloned, None)
        means, variances = gains.mean(axis=(0, 2)), gains.mean(axis=2).var(axis=0, ddof=1)
        if not halves.has_episodes:  # starts are plenty, so their luck averages out over members
            luck = gains.var(axis=2, ddof=1).mean(axis=0) / settings.LANES
            variances = np.maximum(variances - luck, 0) + luck / len(gains)
        margins = settings.GAIN_ERRORS * np.sqrt(variances) + miss
        margins += settings.GAIN_SHARE * np.abs(means) + settings.SIZE_SHARE * size
        best = int((means - margins).argmax()) if (means > margins).any() else 0
        advice = self._cloned._replace(radius=radii[best])
        is_checked = halves.has_episodes and halves.holds_out and halves.length == model.horizon
        if not is_checked or self._nears_a_limit(extremes[:, 1 + best]):
            return Judgement(advice, None)
        # The check is only as sharp as the mean of the real returns.
        margin = margins[best] + real.std() / np.sqrt(len(np.unique(halves.starts)))
        return Judgement(advice, (float(means[best] - margin), float(means[best] + margin)))

    def _nears_a_limit(self, extremes: Floats) -> bool:
        """Then the safety filter would act, and that is not simulated."""
        limits, forecaster = self.model.limits, self.model.forecaster
        if not (limits and forecaster):
            return False
        band = SHIELD_BANDS * forecaster.width * forecaster.noise
        return bool(limits.outside(extremes + np.outer([-1, 1], band)).any())

    def _actions(
        self, radii: Floats, rng: np.random.Generator, states: Floats, past: Floats, stage: int
    ) -> Floats:
        """Those of the logged controller, which is the clone with dither, and of each radius."""
        coding, steps, clone = self.model.coding, self.model.steps, self._cloned.clone
        advice = self._cloned._replace(radius=np.vstack([radii[0], radii])[:, None])
        player, free = Player(self.actor, coding, advice=advice), len(coding.free)
        mask = np.ones(len(coding.labels), bool)
        vectors: Floats = player.action(np, states, past, stage, mask)
        if self.model.has_fallback and (forecaster := self.model.forecaster):
            lagged, basis = past[..., : forecaster.basis.lags, :], forecaster.basis
            window = basis.window(np, states, coding.features(vectors), lagged)
            # Where it passes the fallback acts, which is taken to be the logged controller.
            is_known = forecaster.forecast(np, window).support[..., None] > 0.5
            own = Player(self.actor, coding, advice=self._cloned)
            vectors = np.where(is_known, vectors, own.action(np, states, past, stage, mask))
        usual = clone.features(np, states[:, 0], past[:, 0])
        drawn = rng.integers(len(self._rows), size=usual.shape[:-1])
        dithered = (usual + self._errors[drawn]).clip(clone.low, clone.high)[..., :free]
        # A label departs as often as in the log, and then for one that did so there.
        labels = np.broadcast_to(coding.label(vectors[:, 0]), drawn.shape)
        if (departs := np.abs(self._errors[:, free:]).max(axis=1, initial=0) > 0.5).any():
            others = coding.label(steps.vectors[rng.choice(self._rows[departs], (8, *drawn.shape))])
            other = np.take_along_axis(others, (others != labels).argmax(axis=0)[None], 0)[0]
            labels = np.where(departs[drawn], other, labels)
        vectors[:, 0] = coding.vector(dithered, labels)
        return vectors
