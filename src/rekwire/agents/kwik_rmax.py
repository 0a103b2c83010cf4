"""KWIK-Rmax: a model that knows what it knows, optimism elsewhere, and a planner."""

from typing import Any

from rekwire import models
from rekwire.agents.base import Agent
from rekwire.core.arrays import Bools, Floats
from rekwire.core.certificate import Certificate
from rekwire.core.errors import BadValueError
from rekwire.core.transition import Transition
from rekwire.models.base import Model
from rekwire.planning.base import Planner
from rekwire.planning.finite.witness import Witness


class KwikRmax(Agent):
    """Plans in a learned model, in which whatever is still unknown is worth the most.

    The default `model` has no settings: `Adaptive` for integer observations, else `Dynamics`.
    The default `planner` is the model's own choice.
    """

    _state = (*Agent._state, "model", "planner", "_witness")

    def __init__(
        self, env: Any, model: Model | None = None, planner: Planner | None = None, **options: Any
    ) -> None:
        super().__init__(env, **options)
        if model is None:
            countable = self.task.observations.countable
            model = (models.Adaptive if countable else models.Dynamics)(self.task)
        if not isinstance(model, Model):
            raise BadValueError(f"model is {model!r}; pass one such as models.Tabular(env).")
        if not isinstance(planner, Planner | None):
            raise BadValueError(f"planner is {planner!r}; pass one from rekwire.planning.")
        self.task.require_same(model.task, "The model")
        model.attach(self.objective, self.random)
        self.model, self.planner = model, planner or model.default_planner()
        self.planner.attach(model, self.objective, self.random)
        tally = model.tally
        self._witness = (
            None if tally is None else Witness(tally, lambda: self.planner.policy(tally))
        )

    def seek_certificate(self, gap: float | None) -> None:
        super().seek_certificate(gap)
        if self._witness:
            self._witness.sought = gap

    def __repr__(self) -> str:
        model, planner = type(self.model).__name__, type(self.planner).__name__
        return f"KwikRmax ({model} model, {planner} planner) maximising the {self.objective}"

    def _begin_episode(self, state: Floats, mask: Bools) -> None:
        self.model.begin_episode(state, mask)
        self.planner.begin_episode(state, mask)
        if self._witness:
            self._witness.begin_episode(state)

    def _act(self, state: Floats, stage: int, mask: Bools) -> tuple[int, bool]:
        action = self._witness.steer(state, stage, mask) if self._witness else None
        if action is None:
            action = int(self.planner.explore(state, stage, mask))
        return action, self.model.knows(state, stage, action)

    def _learn(self, step: Transition) -> None:
        self.model.learn(step)
        self.planner.notice(step)
        if self._witness:
            self._witness.notice(step)

    def _end_episode(self) -> None:
        if self._witness:
            self._witness.end_episode()

    def _adopt_horizon(self, horizon: int) -> bool:
        if not (self._witness and self.objective.stationary and self.planner.adopt_horizon()):
            return False
        self.objective.horizon = horizon
        self._witness.forget_plans()
        return True

    def _learn_logged(self, steps: list[Transition]) -> None:
        if self._witness:
            self._witness.thaw()
        for step in steps:
            self._learn(step)

    def _recommend(self, state: Floats, stage: int, mask: Bools) -> int:
        frozen = self._witness.frozen_action(state, stage, mask) if self._witness else None
        return self.planner.recommend(state, stage, mask) if frozen is None else frozen

    def _estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        return self.planner.estimate(state, stage, mask)

    def _support(self, state: Floats, stage: int, mask: Bools) -> float:
        return self.model.support(state, stage, mask)

    def _interval(self, state: Floats, stage: int, mask: Bools) -> tuple[float, float]:
        if self._witness:
            return self._witness.certifier.interval(state, stage)
        return self.planner.interval(state, stage, mask)

    def _certificate(self) -> Certificate:
        return (self._witness or self.planner).certificate()
