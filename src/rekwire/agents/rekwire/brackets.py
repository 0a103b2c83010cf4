"""Sound bounds on values that are nearly linear in the features.

Ridge regression predicts Σ aₜyₜ, with aₜ = x'V⁻¹xₜ. Were the labels yₜ = r + γV*(s′) at hand,
the usual error bound would hold, since V* does not depend on the data. They are only known to
lie within ρₜ of mₜ, by the bounds of the next stage. So Q*(x) is within

    β·sqrt(x'V⁻¹x) + λS‖V⁻¹x‖ + ξ + Σ |aₜ|(ρₜ + ξ)

of Σ aₜmₜ, where ξ is `distance`, λ the penalty and S the bound on the weights. Only Q* need be
nearly linear, and no transition is discarded.
"""

import math

import numpy as np

from rekwire.agents.rekwire.backup import kept_apart, value_scale
from rekwire.agents.rekwire.log import Steps
from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats
from rekwire.core.objective import Objective
from rekwire.features.base import FeatureMap

MAX_WEIGHTS = 1000  # S, in units of the largest value that the declared ranges allow
_MAX_PAIRS = 4_000_000  # of a query and a row, up to which Σ |aₜ|ρₜ is summed term by term


class Confidence:
    """The constants of the error bound, with δ split over the stages and blocks."""

    def __init__(self, objective: Objective, blocks: int) -> None:
        self.limits = low, high = objective.value_limits()
        self.scale = value_scale(self.limits)
        self.norm = MAX_WEIGHTS * self.scale
        self.penalty = 1e-14 if objective.deterministic else MAX_WEIGHTS**-2.0
        self._noises = (high - low) / 2 * (not objective.deterministic)
        self._level = 2 * math.log(len(low) * blocks / objective.delta)

    def noise_radius(self, stage: int, log_det: float) -> float:
        """β, given ln det(V/λ)."""
        return float(self._noises[stage] * math.sqrt(max(log_det, 0.0) + self._level))


class _Block:
    """The design of one regression."""

    def __init__(self, x: Floats, counts: Floats, which: Bools, penalty: float) -> None:
        size, self.which, self.counts = x.shape[1], which, counts[which]
        padded = np.vstack([x[which] * np.sqrt(self.counts)[:, None], np.zeros((size, size))])
        # The singular values keep the penalty exact, however far below the data it lies.
        _, singular, axes = np.linalg.svd(np.linalg.qr(padded, mode="r"))
        self.roots = np.sqrt(singular**2 + penalty)
        self.whitener = axes.T / self.roots
        self.whitened = x[which] @ self.whitener
        self.log_det = float(np.log(self.roots**2 / penalty).sum())


class _Queries:
    """Feature vectors as one regression sees them, whatever its labels."""

    def __init__(self, block: _Block, x: Floats, confidence: Confidence) -> None:
        self.block, self.whitened = block, x @ block.whitener
        self.widths = np.linalg.norm(self.whitened, axis=1)
        shrinkage = confidence.penalty * np.linalg.norm(self.whitened / block.roots, axis=1)
        self.bias = confidence.norm * shrinkage + 1e-9 * confidence.scale
        few = len(x) * len(block.counts) <= _MAX_PAIRS / x.shape[1] ** 0.5
        self.pulls = np.abs(self.whitened @ block.whitened.T) if few else None

    def bounds(self, middles: Floats, radii: Floats, beta: float) -> tuple[Floats, Floats]:
        """The prediction and its error, given each row's mₜ and ρₜ + ξ."""
        block = self.block
        middles, radii = middles[block.which], radii[block.which]
        if self.pulls is not None:
            inherited = self.pulls @ (block.counts * radii)
        else:  # Cauchy-Schwarz, with Σ aₜ² ≤ x'V⁻¹x
            inherited = self.widths * math.sqrt(block.counts @ radii**2)
        centres = self.whitened @ ((block.counts * middles) @ block.whitened)
        return centres, beta * self.widths + self.bias + inherited


class Brackets:
    """Bounds for the transitions in `steps`; make new ones when there are more."""

    def __init__(self, objective: Objective, features: FeatureMap, steps: Steps) -> None:
        self.objective, self.features = objective, features
        self.confidence = Confidence(objective, features.blocks)
        self.masked = not steps.next_masks.all()
        self.contradicted = False  # some lower bound passed its upper bound
        self._fits: dict[int, tuple[list[_Block], Floats, Floats]] = {}
        by_stage = kept_apart(objective, features)
        steps = steps.distinct(by_stage)
        floats = 4 * len(steps) * features.shape[1] * steps.next_masks.shape[1]
        checks.fits_memory("Sound bounds", floats, "Use fewer features.")
        if objective.horizon is None:
            self._iterate(steps)
        elif by_stage:
            for stage in reversed(range(objective.horizon)):
                own = steps[steps.stages == stage]
                following = self._fits.get(stage + 1)
                queries = following and self._ask(following[0], own.next_states, stage + 1)
                self._back_up(stage, own, self._design(own), queries)
        else:
            blocks = self._design(steps)
            queries = self._ask(blocks, steps.next_states, 0)
            for stage in reversed(range(objective.horizon)):
                self._back_up(stage, steps, blocks, queries)

    def interval(self, state: Floats, stage: int, mask: Bools, sure: bool) -> tuple[float, float]:
        """Bounds on a state's optimal value. `sure` says that `mask` was seen, not assumed."""
        stage = stage if self.objective.horizon else 0
        low, high = self._values(stage, self._ask(self._fits[stage][0], state[None], stage))[:, 0]
        if self.contradicted or (low > high).any():
            return -math.inf, math.inf
        return low[mask].max() if sure or not self.masked else low.min(), high[mask].max()

    def _iterate(self, steps: Steps) -> None:
        """Each sweep keeps the bounds valid, so it may stop at any time."""
        blocks = self._design(steps)
        queries, width = self._ask(blocks, steps.next_states, 0), math.inf
        for _ in range(math.ceil(25 * self.objective.steps_left(0))):
            self._back_up(0, steps, blocks, queries)
            width, before = self._fits[0][2].sum(), width
            if width >= before * (1 - 1e-9):
                break

    def _design(self, steps: Steps) -> list[_Block]:
        features = self.features
        rows = features.many(steps.states, steps.stages)
        x = rows[np.arange(len(steps)), steps.actions % features.shape[0]]
        owners, penalty = steps.actions % features.blocks, self.confidence.penalty
        return [_Block(x, steps.weights, owners == b, penalty) for b in range(features.blocks)]

    def _ask(self, blocks: list[_Block], states: Floats, stage: int) -> list[_Queries]:
        rows = self.features.many(states, np.full(len(states), stage))
        return [
            _Queries(blocks[action % len(blocks)], rows[:, action % rows.shape[1]], self.confidence)
            for action in range(self.features.task.actions.count)
        ]

    def _values(self, stage: int, queries: list[_Queries]) -> Floats:
        """The lower and the upper bound, by state and action."""
        _, middles, radii = self._fits[stage]
        floor, ceiling = (limit[stage] for limit in self.confidence.limits)
        bounds = [
            query.bounds(middles, radii, self.confidence.noise_radius(stage, query.block.log_det))
            for query in queries
        ]
        centres, errors = np.transpose(bounds, (1, 2, 0))
        errors += self.objective.distance
        return np.array([np.fmax(centres - errors, floor), np.fmin(centres + errors, ceiling)])

    def _back_up(
        self, stage: int, steps: Steps, blocks: list[_Block], queries: list[_Queries] | None
    ) -> None:
        following = stage + 1 if self.objective.horizon else 0
        if queries and following in self._fits:
            values = self._values(following, queries)
            self.contradicted |= bool(
                (values[0] > values[1])[steps.next_masks & ~steps.ended[:, None]].any()
            )
            low, high = np.where(steps.next_masks, values, -np.inf).max(axis=2)
        else:
            low, high = np.array(
                [[0.0], [0.0]] if self.objective.horizon else self.confidence.limits
            )
        discounts = self.objective.discount * ~steps.ended
        middles = steps.rewards + discounts * (low + high) / 2
        radii = discounts * np.abs(high - low) / 2 + self.objective.distance
        self._fits[stage] = blocks, middles, radii
