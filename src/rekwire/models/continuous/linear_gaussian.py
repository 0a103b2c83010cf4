"""Linear dynamics with Gaussian noise, learned with a KWIK guarantee."""

import math
from typing import Any

import numpy as np
import scipy.special

from rekwire.core import checks
from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.spaces import Choice
from rekwire.core.transition import Transition
from rekwire.learners.combinators.output_combination import OutputCombination
from rekwire.learners.linear.ridge import Ridge
from rekwire.models.base import Model
from rekwire.models.continuous import settings
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.ensemble import LEAST_LOG_NOISE, LOG_NOISE_SPAN, Ensemble
from rekwire.models.continuous.fitting import singles
from rekwire.models.continuous.scales import Scales


class LinearGaussian(Dynamics):
    """A model of s' = W·φ + N(0, `noise`²·I), where φ is the observation, the action and a 1.

    Assume that form, with no row of W longer than `norm`. Then with probability 1 − `delta` (the
    agent's), every answer of `predict` in the whole run gives a law of s' within `accuracy` of
    the true one in L1 distance, and at most `pass_bound` steps are taken where it passes, while
    ‖φ‖₂ ≤ `input_norm`. In φ a continuous action is scaled to [−1, 1].

    Plans use the same learner: the ensemble's members are drawn around its fit, as far apart as it
    is unsure. The promise covers the next observation. Rewards and endings are learned as by
    `Dynamics`.
    """

    _state = {**Dynamics._state, "ridges": "_learner.learners"}

    def __init__(
        self,
        env: Any,
        noise: float,
        accuracy: float = 0.5,
        norm: float = 10.0,
        input_norm: float = 10.0,
    ) -> None:
        super().__init__(env)
        if self.task.observations.discrete.any():
            raise BadValueError("LinearGaussian needs real observations only; use Dynamics.")
        self.noise, self.norm = checks.positive("noise", noise), checks.positive("norm", norm)
        self.accuracy = checks.positive("accuracy", accuracy)
        self.input_norm = checks.positive("input_norm", input_norm)
        self._new_learners(Objective(horizon=1).delta)

    def attach(self, objective: Objective, random: Random) -> None:
        if not objective.stationary:
            raise BadValueError("LinearGaussian has one W for all stages: use stationary=True.")
        super().attach(objective, random)
        self._new_learners(objective.delta)

    def _new_learners(self, delta: float) -> None:
        size = self.task.observations.size
        # The L1 distance between two such Gaussians is at most ‖difference of means‖ / noise.
        epsilon, width = self.noise * self.accuracy / math.sqrt(size), size + self.coding.size + 1
        arguments = width, epsilon, delta / size, self.noise, self.norm, self.input_norm
        self._ridges = [Ridge(*arguments) for _ in range(size)]
        self._learner = OutputCombination(self._ridges)

    @property
    def pass_bound(self) -> float:
        """The most steps that can be unknown. The columns see the same inputs, so pass as one."""
        return self._ridges[0].pass_bound

    def predict(self, observation: Any, action: Any) -> Floats | None:
        """The mean of the next observation, as a flat vector, or None for "I don't know"."""
        state = self.task.observations.vector(observation)
        return self._learner.predict_one(self._phi(state, self.task.actions.columns.vector(action)))

    def learn(self, step: Transition) -> None:
        super().learn(step)
        self.teach(step.state, step.action_vector, step.next_state)

    def learn_logged(self, step: Transition) -> None:
        super().learn_logged(step)
        self.teach(step.state, step.action_vector, step.next_state)

    def teach(self, state: Floats, action: Floats, next_state: Floats) -> None:
        """Show the learner one step."""
        for ridge, label in zip(self._ridges, next_state, strict=True):
            ridge.learn_one(self._phi(state, action), label)

    def knows(self, state: Floats, stage: int, action: Choice) -> bool:
        vector = self.task.actions.settle(action)[1]
        return self._ridges[0].predict_one(self._phi(state, vector)) is not None

    def support(self, state: Floats, stage: int, mask: Bools, action: Any = None) -> float:
        """The share of labels whose result `predict` knows, with free actions at their middle."""
        return Model.support(self, state, stage, mask)

    def _phi(self, state: Floats, action: Floats) -> Floats:
        return np.concatenate([state, self.coding.features(action[None])[0], [1.0]])

    def _choose_time_scales(self, rng: np.random.Generator) -> None:
        """The model is of single steps, and has no memory."""

    def _finished(self, ensemble: Ensemble, scales: Scales) -> Ensemble:
        """Put the learner's fit in place of the motion networks."""
        steps, (weights, units), ridge = self.steps, ensemble, self._ridges[0]
        columns, observations, actions = steps.columns, scales.observations, scales.actions
        phi = np.column_stack([steps.before, steps.actions, np.ones(len(steps))])
        values, vectors = np.linalg.eigh(phi.T @ phi)
        doubt = vectors * (values.clip(0) + (ridge.noise / ridge.norm) ** 2) ** -0.5
        draws = np.random.default_rng(0).normal(size=(settings.MEMBERS // 2, len(doubt), columns))
        fitted = np.array([each.weights for each in self._ridges]).T - np.eye(len(doubt), columns)
        members = fitted + self.noise * doubt @ np.concatenate([draws, -draws])
        # φ is `centre` plus `spread` times the linear path's inputs; the last two are idle.
        centre = np.concatenate([observations.centre, actions.centre, [1.0]])
        spread = np.concatenate([observations.spread, 1.5 * actions.spread, [0.0]])
        move_spread = units.moves.spread * observations.unit
        constants = (centre @ members - scales.moves.centre) / move_spread
        share = (np.log(self.noise / move_spread) - LEAST_LOG_NOISE) / LOG_NOISE_SPAN
        noises = np.tile(scipy.special.logit(share.clip(1e-3, 1 - 1e-3)) - 1.5, (len(members), 1))
        last = 0 * np.asarray(weights.motion[-1][0]), np.hstack([constants, noises])[:, None]
        slopes = spread[:, None] * members / move_spread
        weights = weights._replace(
            motion=[*weights.motion[:-1], singles(last)],
            linear_motion=singles(np.pad(slopes, [(0, 0), (0, 1), (0, 0)])),
        )
        moves = units.moves._replace(slope=np.ones(columns))
        return Ensemble(weights, singles(units._replace(moves=moves, noise_gain=1.0)))
