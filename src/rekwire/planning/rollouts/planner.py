"""The planner that `KwikRmax` pairs with a model of a continuous system."""

import gc
import math
from typing import Any

import numpy as np

from rekwire.core import checks, trees
from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.objective import Objective
from rekwire.core.random import Random
from rekwire.core.saveable import State
from rekwire.core.spaces import Choice, column_names
from rekwire.core.threads import one_thread
from rekwire.core.transition import Transition, no_mask
from rekwire.models.base import Model
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import Coordinates
from rekwire.models.continuous.fitting import singles
from rekwire.models.continuous.forecasts import EpisodeForecasts
from rekwire.models.continuous.settings import FIRST_FORECAST, MEMBERS, SAMPLE
from rekwire.models.continuous.steps import LOGGED
from rekwire.planning.base import Planner
from rekwire.planning.rollouts import actor_critic, mppi, rounds, settings
from rekwire.planning.rollouts.actor import FrozenActor, Setting, choice
from rekwire.planning.rollouts.actor_critic import ActorCritic, new_actor_critic
from rekwire.planning.rollouts.advice.judge import Judge
from rekwire.planning.rollouts.noise import ExplorationNoise
from rekwire.planning.rollouts.player import Player
from rekwire.planning.rollouts.safety_filter import SafetyFilter
from rekwire.planning.rollouts.searches import SearchSchedule
from rekwire.planning.rollouts.shield import Shield
from rekwire.planning.rollouts.simulation import Episodes


class Rollouts(Planner):
    """Trains an actor on rollouts of the model.

    While training, model-predictive control corrects that actor. In a search it heads for the
    unknown instead. An actor is recommended only once it simulates as well as the last. Limits or a
    fallback put a `Shield` around training. Nothing is promised.
    """

    model: Dynamics
    _cache = ("_search", "_owed", "_noise", "_plan", "_shield")

    def attach(self, model: Model, objective: Objective, random: Random) -> None:
        if not isinstance(model, Dynamics):
            raise BadValueError(
                f"{type(self).__name__} needs a model that simulates, such as models.Dynamics; "
                f"leave the planner out to get the one that suits {type(model).__name__}."
            )
        super().attach(model, objective, random)
        self._learner: ActorCritic | None = None
        self._recommended: FrozenActor | None = None
        self._judged: tuple[object, Judge | None] = None, None  # with the fit that it is of
        self._search = SearchSchedule(model)
        self._owed = 0.0  # steps' worth of training that the actor missed in searches
        self._shield = Shield(model)
        self._noise = ExplorationNoise(model)
        self._is_warm = False  # whether this process has run the programs that a step needs
        self._plan = np.zeros((settings.PLAN_STRIDES, model.coding.outputs), np.float32)

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        self.catch_up()
        if self.realtime and self.model.fit and not self._is_warm:  # as after a load
            self._warm_up()
        self._search.begin_episode(bool(self._recommended))
        self._plan[:] = 0
        self._noise.begin_episode(self._rng())

    def explore(self, state: Floats, stage: int, mask: Bools) -> Floats:
        self.catch_up()
        model, learner, rng = self.model, self._learner, self._rng()
        (noise := self._noise).advance(stage, rng)
        if model.fit is None:
            size = np.interp(
                model.steps.total, (0, rounds.first_steps(model)), np.log(settings.FIRST_NOISE)
            )
            return choice(model.coding, np.exp(size) * noise.values, mask)
        if self._search.is_on or self._search.is_stuck(stage):
            learner = None
        live = model.live_state(state, stage)
        if learner and (self.model.is_shielded or not noise.level):
            self._plan[:] = 0
        elif stage % model.stride == 0:
            self._plan[:] = self._replanned(live, stage, learner, rng)
        if learner is None:
            return choice(model.coding, self._plan[0] + settings.SEARCH_NOISE * noise.values, mask)
        actor = FrozenActor(trees.to_numpy(learner.actor), model.coordinates, Setting.of(model))
        if self._recommended and not noise.level:  # so that the model learns where it fails
            actor, frame = self._recommended, self._recommended.coordinates
            live = frame.states(np, state, model.steps.live_past(stage, frame.reach))
        output, log_noise = actor.output(live, stage, recall=True)
        return choice(model.coding, output + self._plan[0] + noise.scaled(log_noise, stage), mask)

    def shielded(
        self, state: Floats, stage: int, mask: Bools, wish: Choice, backup: Choice | None
    ) -> Choice:
        settle = self.model.task.actions.settle
        vector = None if backup is None else settle(backup)[1]
        chosen = self._shield.choose(state, stage, mask, settle(wish)[1], vector, self._rng())
        return backup if backup is not None and chosen is vector else chosen

    def _replanned(
        self, live: Floats, stage: int, learner: ActorCritic | None, rng: np.random.Generator
    ) -> Floats:
        """The plan of corrections to the `learner`, or without one that of a search."""
        model, setting = self.model, Setting.of(self.model)
        assert model.fit is not None
        tries = settings.REALTIME_PLAN_ROUNDS if self.realtime else settings.PLAN_ROUNDS
        shape = tries, len(self._plan), settings.CANDIDATES, model.coding.outputs
        shifted = np.concatenate([0.9 * self._plan[1:], np.zeros_like(self._plan[:1])])
        given = singles(live), np.float32(stage), shifted, rng.standard_normal(shape, np.float32)
        if learner is None:
            visited = singles(model.visited())
            return np.asarray(mppi.search(model.fit.ensemble, setting, visited, *given))
        judges = learner.actor, learner.critic, learner.moments, model.fit.ensemble, setting
        return np.asarray(mppi.corrections(*judges, *given))

    def notice(self, step: Transition) -> None:
        if self._search.notice():
            self._plan[:] = 0
        if self.model.steps.stages[-1] == LOGGED:
            return
        if self.model.is_shielded:
            self._shield.notice()
        if self._is_round_due(step.last):
            self._round(self._rng(), step.last)

    def pause(self) -> None:
        if self._is_round_due(is_last=True) and not self.model.unfitted:  # as after an abort
            self._round(self._rng(), is_last=True)

    def _is_round_due(self, is_last: bool) -> bool:
        model, search = self.model, self._search
        if self.realtime and not is_last and (self.objective.horizon or model.task.horizon):
            return False
        is_behind = bool(self._owed) and self._may_train(is_last)
        return is_behind or rounds.is_due(model, is_last, search.is_on)

    def _may_train(self, is_last: bool) -> bool:
        return self._search.is_informed and (is_last or not self._search.is_on)

    def notice_logs(self) -> None:
        if self.model.fit is None or rounds.has_news(self.model):
            self._round(self._rng(), is_last=True)

    def catch_up(self) -> None:
        """Refit and replan after a load that brought the rows alone."""
        if self._recommended is None and (self.model.fit or self.model.unfitted):
            self._search.notice_all()
            self.model.fitted = 0
            # A question must not use up the run's own random numbers.
            self._round(np.random.default_rng(0), is_last=True, extra=settings.DISCOVERY)

    def recommend(self, state: Floats, stage: int, mask: Bools) -> Floats:
        return self.controller()(state, stage, mask, recall=False)

    def controller(self) -> Player:
        self.catch_up()
        model = self.model
        safety = SafetyFilter.of(model) if model.limits and model.forecaster else None
        advice = judge.judgement.advice if (judge := self._judge()) else None
        return Player(self._recommended, model.coding, safety, advice)

    def forecast_gain(self) -> tuple[float, float] | None:
        return judge.judgement.gain if (judge := self._judge()) else None

    def undithered(self) -> list[int]:
        return judge.undithered() if (judge := self._judge()) else []

    def _judge(self) -> Judge | None:
        """While the latest fit is of logs alone. It takes no training, so it is never saved."""
        self.catch_up()
        if self._judged[0] is not self.model.fit:
            self._judged = self.model.fit, Judge.of(self.model, self._recommended)
        return self._judged[1]

    def forecasts(self) -> EpisodeForecasts | None:
        self.catch_up()
        model, forecaster = self.model, self.model.forecaster
        if forecaster is None:
            return None
        defers = model.has_fallback and not (self._judge() or self._shield.has_matched_fallback())
        names = column_names(model.task.observations)
        return EpisodeForecasts(forecaster, model.coding, names, model.horizon, defers)

    def support(self, state: Floats, stage: int, mask: Bools) -> float:
        return self.model.support(state, stage, mask, self.recommend(state, stage, mask))

    def prepare(self) -> None:
        """Compile now, by the briefest rounds of learning from made-up steps in another model."""
        task, rng = self.model.task, np.random.default_rng(0)
        model, planner, mask = Dynamics(task), Rollouts(), no_mask(task.actions.count)
        model.attach(self.objective, Random.new(0, "rehearsal"))
        planner.attach(model, self.objective, model.random)
        planner.realtime = planner._search.is_informed = True
        for before, after in rng.standard_normal((FIRST_FORECAST, 2, model.steps.columns)):
            fields = before, mask, 0, 0, rng.random(), after, mask, False, True
            model.learn(Transition(*fields, task.actions.rows[0], False))
        for _ in range(2):  # the first actor has no rival
            planner._round(planner._rng(), is_last=True, extra=-math.inf)

    def _warm_up(self) -> None:
        """Do what the next steps would otherwise wait for."""
        model = self.model
        live = model.live_state(model.steps.after[-1], 0)
        if not (model.has_fallback and self._search.is_informed):
            self._replanned(live, 0, None, np.random.default_rng(0))
        if self._learner and not self.model.is_shielded:
            self._replanned(live, 0, self._learner, np.random.default_rng(0))
        model.knows(model.steps.after[-1], 0, 0)
        self._is_warm = True
        gc.collect()  # a full collection takes many steps' time, and is now not due for long

    def estimate(self, state: Floats, stage: int, mask: Bools) -> float:
        self.catch_up()
        if self._recommended is None:
            return 0.0
        starts, rng = np.tile(state, (MEMBERS, 1)), np.random.default_rng(0)
        episodes = Episodes(self.model, Setting.of(self.model), starts, stage, rng)
        return episodes.mean_return(self._recommended)

    @one_thread()
    def _round(self, rng: np.random.Generator, is_last: bool, extra: float = 0.0) -> None:
        """Refit the model to the steps so far, and train the actor unless a search goes on."""
        model = self.model
        if not model.steps.total:
            return
        stride, kind = model.stride, (model.memory, model.has_exogenous)
        effort = extra + rounds.effort(model)
        if rounds.has_discovery(model):  # gradients would not move an actor that settled on less
            effort, self._learner = effort + settings.DISCOVERY, None
        examples = model.refit(effort, rng)
        if model.memory != kind[0] or (model.memory and model.stride != stride):
            self._recommended = None  # the past that it reads is another
        # The critic's inputs or targets are others, or an early model led the actor astray.
        is_outdone = is_last and self._is_outdone_by_search()
        is_stuck = is_outdone or self._is_far_behind_fallback()
        if (model.memory, model.has_exogenous) != kind or is_stuck:
            self._learner = None
            self._owed += rounds.effort_to_restart(model)
        self._owed += effort
        if self._may_train(is_last):
            is_untried = bool((model.steps.stages == LOGGED).all())
            updates = settings.UPDATES_PER_STEP * self._owed
            updates += settings.FIRST_UPDATES * (self._learner is None)
            among = model.steps.depths[-1] + 1 if is_outdone else SAMPLE
            self._owed, self._learner = 0.0, actor_critic.train(
                self._learner or self._blank(rng, among), model, Setting.of(model), examples,
                int(np.clip(updates, 1, settings.MOST_UPDATES)), is_untried, rng,
            )  # fmt: skip
            self._contest(self._learner, rng)
        elif not self._recommended:
            self._contest(self._learner or self._blank(rng), rng)
        if self.realtime:
            self._warm_up()

    def _is_outdone_by_search(self) -> bool:
        """Whether one has just earned more, without trying to, than the actor does in the model."""
        steps = self.model.steps
        rewards = steps.rewards[-steps.depths[-1] - 1 :]
        is_whole = steps.ended[-1] or len(rewards) >= self.model.horizon
        is_search = self._search.is_on and steps.stages[-1] != LOGGED
        if not (is_search and is_whole and self._learner and self._recommended):
            return False
        earned = rewards @ self.objective.discount ** np.arange(len(rewards))
        return bool(earned > self.estimate(steps.before[-len(rewards)], 0, no_mask(1)))

    def _is_far_behind_fallback(self) -> bool:
        """Even in the model. Outside the data's range, that has no slopes to lead an actor back."""
        steps = self.model.steps
        if not (self.model.has_fallback and self._recommended and (steps.stages == 0).any()):
            return False
        start = steps.before[steps.stages == 0][-1]
        return self._shield.is_far_behind(self.estimate(start, 0, no_mask(1)))

    def _contest(self, learner: ActorCritic, rng: np.random.Generator) -> None:
        """Recommend the latest actor, unless the last one clearly does better in today's model."""
        model, steps, setting = self.model, self.model.steps, Setting.of(self.model)
        challenger = FrozenActor(trees.to_numpy(learner.average), model.coordinates, setting)
        if self._recommended is None:
            self._recommended, self._search.progress = challenger, math.inf
            return
        firsts = np.flatnonzero(steps.stages == 0)
        rows = rng.choice(firsts if len(firsts) else len(steps), settings.CONTEST_LANES)
        starts = steps.before[rows]
        spread = settings.START_JITTER * starts.std(axis=0) * ~model.integers
        episodes = Episodes(model, setting, rng.normal(starts, spread), 0, rng, rows)
        new, old = (episodes.mean_return(x, 1.0) for x in (challenger, self._recommended))
        self._search.progress += abs(new - old)
        if new + settings.BENEFIT * abs(new) >= old:
            self._recommended = challenger

    def _blank(self, rng: np.random.Generator, among: int = SAMPLE) -> ActorCritic:
        """One whose actions start among those of so many of the latest steps."""
        model, columns = self.model, self.model.steps.columns
        size = columns + model.memory * (columns + model.coding.size)
        taken = model.steps.actions[-among:, : len(model.coding.free)]
        return new_actor_critic(size, model.coding, taken, rng)

    def _rng(self) -> np.random.Generator:
        with np.errstate(over="ignore"):  # not compiled, since Numba takes half a second to start
            return np.random.default_rng(self.random.integer(2**53))

    def cache(self) -> dict[str, Any]:
        frozen = self._recommended
        recommended = frozen and (frozen.actor, *frozen.coordinates[:2])
        kept = {"learner": self._learner, "recommended": recommended}
        return super().cache() | {name: trees.leaves(tree) for name, tree in kept.items()}

    def restore_cache(self, cache: State) -> None:
        super().restore_cache(cache)
        checks.non_negative("owed", self._owed)
        if not cache["recommended"]:
            return
        blank, model = self._blank(np.random.default_rng(0)), self.model
        if cache["learner"]:
            self._learner = trees.restored("learner", blank, cache["learner"])
        template = blank.actor, *model.coordinates[:2]
        actor, centre, unit = trees.restored("recommended", template, cache["recommended"])
        checks.positive("a unit", unit.min())
        frame = Coordinates(centre, unit, model.stride, model.memory)
        self._recommended = FrozenActor(actor, frame, Setting.of(model))


Grid = Rollouts
