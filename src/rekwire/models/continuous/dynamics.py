"""The model that `auto_agent` learns when observations are real numbers."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from rekwire.core import checks, trees
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.errors import BadValueError
from rekwire.core.saveable import State
from rekwire.core.spaces import Choice
from rekwire.core.threads import one_thread
from rekwire.core.transition import Transition
from rekwire.models.base import Model
from rekwire.models.continuous import fitting, settings
from rekwire.models.continuous.change_point import first_changed_row
from rekwire.models.continuous.encoding import ActionCoding, Coordinates
from rekwire.models.continuous.ensemble import Ensemble, Units, new_weights
from rekwire.models.continuous.exogenous import decide_rewards, exogenous_columns
from rekwire.models.continuous.fitting import Examples, singles
from rekwire.models.continuous.forecaster import Forecaster, fit_forecaster
from rekwire.models.continuous.scales import Scales, saturation
from rekwire.models.continuous.steps import LOGGED, Strides, Trajectories
from rekwire.models.continuous.time_scales import choose_memory, choose_stride
from rekwire.stats.soap import Optimiser, new_optimiser

MAX_COLUMNS = 256
MAX_ACTIONS = 512


class FittedEnsemble(NamedTuple):
    """An ensemble, and what it takes to go on fitting it."""

    ensemble: Ensemble
    optimiser: Optimiser
    scales: Scales
    residuals: Floats
    reward_unit: Floats  # fixed at the first fit, to keep rewards within 32 bits


class Dynamics(Model):
    """Learns motion, reward and ending with an ensemble of networks, and has no settings.

    Scales, how many steps to simulate as one, and how many earlier ones to remember all come from
    the data. The members' disagreement steers exploration, and a calibrated forecaster gives
    `support`. Neither is a guarantee, so an agent with this model calls no value known.
    """

    takes_free_actions = takes_reward = simulates = True
    _state = {"steps": "steps"}
    _cache = (
        "fitted", "pace", "stride", "memory", "is_masked", "unfitted", "_tested", "steps.total"
    )  # fmt: skip

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        columns, actions = self.task.observations.size, self.task.actions
        if columns > MAX_COLUMNS:
            raise BadValueError(
                f"Observations have {columns:,} numbers; {type(self).__name__} takes up to "
                f"{MAX_COLUMNS}. In place of an image or a long vector, pass a few measurements "
                "such as positions and speeds."
            )
        if actions.count > MAX_ACTIONS:
            raise BadValueError(
                f"There are {actions.count:,} actions; {type(self).__name__} takes up to "
                f"{MAX_ACTIONS}. Pass a coarser action_grid, or fewer actions."
            )
        self.coding = ActionCoding(actions)
        self.steps = Trajectories(columns, self.coding)
        self.fit: FittedEnsemble | None = None
        self.fitted = self._tested = 0  # steps, at the latest fit and the latest test of memory
        self.pace = 1  # the steps in which the typical column moves a good part of its spread
        self.stride, self.memory = 1, 0
        self.is_masked = False  # whether the latest fit saw a mask bar a label
        self.unfitted = False  # the rows came from a file that had no fit for them
        self._forecaster: tuple[int, Forecaster | None] = 0, None  # and the steps that it has seen

    @property
    def coordinates(self) -> Coordinates:
        """Those of the latest fit."""
        assert self.fit is not None
        centre, unit, _ = self.fit.scales.observations
        return Coordinates(centre, unit, self.stride, self.memory)

    @property
    def forecaster(self) -> Forecaster | None:
        """That of the latest fit. It takes no training, so it is never saved."""
        if self._forecaster[0] != self.fitted:
            rows, reach = (self.steps.outdated, self.fitted_rows), (self.memory + 1) * self.stride
            with one_thread():
                self._forecaster = self.fitted, fit_forecaster(self.steps, *rows, reach)
        return self._forecaster[1]

    @property
    def fitted_rows(self) -> int:
        """How many of the rows the latest fit saw."""
        return max(len(self.steps) - (self.steps.total - self.fitted), 0)

    @property
    def is_shielded(self) -> bool:
        """Whether limits or a fallback restrain training."""
        return bool(self.limits or self.has_fallback)

    @property
    def has_exogenous(self) -> bool:
        """Whether the latest fit found columns that no action moves."""
        return bool(self.fit and self.fit.ensemble.units.exogenous.any())

    @property
    def time_between_falls(self) -> float:
        """In steps lately, up to the horizon, if endings pay about as other steps do; else 0.

        Where they bring a prize or a penalty, a policy that is made to fear them more only stalls.
        """
        if self.fit is None or self.fit.ensemble.units.ending_offset >= fitting.NEVER:
            return 0.0
        usual, last = self.fit.ensemble.units.rewards, self.fit.ensemble.units.last_rewards
        if np.hypot(last.centre - usual.centre, last.spread) > settings.PENALTY * usual.spread:
            return 0.0
        ended = self.steps.ended[: self.fitted_rows][-settings.SAMPLE :]
        return min(len(ended) / (1 + int(np.count_nonzero(ended))), self.horizon)

    @property
    def integers(self) -> Bools:
        """The columns that have moved, and only by whole numbers, as a switch does."""
        seen = np.vstack([self.steps.before[:1], self.steps.after[-settings.SAMPLE :]])
        is_whole: Bools = (seen == seen.round()).all(axis=0) & (np.ptp(seen, axis=0) > 0)
        return is_whole | self.task.observations.discrete

    @property
    def horizon(self) -> int:
        """The steps that matter."""
        return self.objective.sweeps(0.01)

    def learn(self, step: Transition) -> None:
        # An ending at the horizon may be the time limit, and what follows it is worth nothing.
        is_timed = 0 < step.stage == self.horizon - 1 and self.objective.horizon is not None
        self.steps.append(step, step.stage, step.terminated and not is_timed)

    def learn_logged(self, step: Transition) -> None:
        self.steps.append(step, LOGGED, step.terminated)

    def knows(self, state: Floats, stage: int, action: Choice) -> bool:
        return self._support(state, action) > 0.5

    def support(self, state: Floats, stage: int, mask: Bools, action: Choice = 0) -> float:
        """Above a half where the forecaster knows the result of `action`."""
        return self._support(state, action)

    def _support(self, state: Floats, action: Choice) -> float:
        if (forecaster := self.forecaster) is None:
            return 0.0
        features = self.coding.features(self.task.actions.settle(action)[1][None])[0]
        with np.errstate(all="ignore"):
            past = self.steps.live_past(0, forecaster.basis.lags)  # support is of the present
            window = forecaster.basis.window(np, state, features, past)
            return float(np.nan_to_num(forecaster.forecast(np, window).support))

    def visited(self) -> Floats:
        """A sample of the observations seen, in the latest fit's coordinates."""
        steps = self.steps
        arrivals = _spread_out(steps.after, settings.VISITED * 3 // 4)
        starts = _spread_out(steps.before[steps.depths == 0], settings.VISITED // 4)
        visited: Floats = self.coordinates.scaled(np.vstack([arrivals, starts]))
        return visited

    def replay(self, rows: Ints, strides: int) -> Floats | None:
        """Where exogenous columns went in each stride from `rows`, if there are any; else NaN."""
        assert self.fit is not None
        if not self.has_exogenous:
            return None
        steps, exogenous = self.steps, self.fit.ensemble.units.exogenous > 0
        ahead = (self.stride * np.arange(1, strides + 1) - 1).reshape(-1, *[1] * rows.ndim)
        last = np.minimum(rows + ahead, len(steps) - 1)
        is_known = (rows + ahead < len(steps)) & (steps.depths[last] >= ahead)
        arrivals = singles(self.coordinates.scaled(steps.after[last]))
        return np.where(is_known[..., None] & exogenous, arrivals, np.float32("nan"))

    def live_state(self, observation: Floats, stage: int) -> Floats:
        """The state in the episode under way, with the steps before it."""
        frame = self.coordinates
        state: Floats = frame.states(np, observation, self.steps.live_past(stage, frame.reach))
        return state

    def refit(self, effort: float, rng: np.random.Generator) -> Examples:
        """Fit to the steps so far, with `effort` steps' worth of work. Give the sample it used."""
        previous, stride, memory, was_masked = self.fit, self.stride, self.memory, self.is_masked
        self._notice_change()
        self._choose_time_scales(rng)
        self.is_masked = bool(self.steps.barred.any())
        kept = previous if memory == self.memory else None
        is_new = kept is None or (stride, was_masked) != (self.stride, self.is_masked)
        sample, integers = self.steps.strides(self.stride, rng), self.integers
        scales = Scales.of(sample, integers, len(self.coding.free))
        if previous and not is_new and len(self.steps) > settings.SETTLED_ROWS:
            scales = previous.scales.toward(scales, settings.SCALE_RATE, integers)
        unit = previous.reward_unit if previous else np.array(np.abs(sample.rewards).max() or 1.0)
        gain = self._noise_gain(previous, sample) if previous and not is_new else 1.0
        start = kept if kept and was_masked == self.is_masked else self._blank(scales, unit, rng)
        if kept and start is not kept:  # only the network for masks is new
            weights = kept.ensemble.weights._replace(mask=start.ensemble.weights.mask)
            start = start._replace(ensemble=start.ensemble._replace(weights=weights))
        examples = self._examples(sample, scales, unit)
        stops, oversampling = saturation(self.steps.after), sample.oversampling
        units = fitting.units_of(scales, examples, integers, float(unit), oversampling, stops)
        clock = (not self.objective.stationary) / self.horizon
        units = singles(units._replace(clock=clock, stride=self.stride, noise_gain=gain))
        blur = np.minimum(settings.DENOISING * start.residuals, 0.1) * ~integers
        updates = settings.UPDATES_PER_STEP * effort + settings.FIRST_UPDATES * is_new
        weights, optimiser = fitting.fit(
            Ensemble(start.ensemble.weights, units), start.optimiser,
            self._with_known_rewards(examples, sample, scales, unit, rng), blur,
            int(min(max(updates, 1), settings.MOST_UPDATES)), len(self.steps), rng,
        )  # fmt: skip
        if not trees.is_finite((weights, optimiser)):  # it diverged: the last good weights stay
            weights, optimiser = start.ensemble.weights, start.optimiser
        ensemble = self._finished(Ensemble(weights, units), scales)
        found = fitting.errors(ensemble, examples)
        self.fitted, self.unfitted = self.steps.total, False
        limits = self._inner_limits(scales, units)
        units = ensemble.units._replace(threshold=found.threshold, limits=limits)
        if not sample.ended.any():  # otherwise a policy decides how much of their reward is earned
            earlier = previous.ensemble.units.exogenous if previous else 0.0
            exogenous = exogenous_columns(ensemble, examples, found.squares, self.steps, earlier)
            baseline = decide_rewards(exogenous, examples)
            units = units._replace(exogenous=exogenous, baseline=baseline)
        ensemble = ensemble._replace(units=singles(units))
        residuals = np.array(found.residuals, float)
        self.fit = FittedEnsemble(ensemble, optimiser, scales, residuals, unit)
        return examples

    def _choose_time_scales(self, rng: np.random.Generator) -> None:
        self.pace = choose_stride(steps := self.steps, self.pace, self.horizon)
        stride = 1 if self.has_fallback else self.pace  # a sluggish one makes any plant look slow
        if steps.total >= max(2 * self._tested, settings.FIRST_MEMORY_TEST * stride):
            centre, unit, _ = Scales.of(steps.strides(1, rng), np.False_, 0).observations  # type: ignore[arg-type]
            self.memory = choose_memory(steps, Coordinates(centre, unit, stride, self.memory))
            self._tested = steps.total
        self.stride = stride

    def _finished(self, ensemble: Ensemble, scales: Scales) -> Ensemble:
        """The last word on a fit."""
        return ensemble

    def _blank(self, scales: Scales, unit: Floats, rng: np.random.Generator) -> FittedEnsemble:
        columns, masked = self.steps.columns, self.is_masked * self.task.actions.count
        weights = new_weights(columns, self.coding.size, self.memory, masked, rng)
        optimiser = new_optimiser(weights)
        ensemble = Ensemble(weights, None)  # type: ignore[arg-type]
        return FittedEnsemble(ensemble, optimiser, scales, np.zeros(columns), unit)

    def _examples(self, sample: Strides, scales: Scales, unit: Floats) -> Examples:
        steps, frame = self.steps, Coordinates(*scales.observations[:2], self.stride, self.memory)
        states = frame.states(np, sample.before, steps.past(sample.rows, frame.reach))
        stages, arrivals = steps.stages[sample.rows], frame.scaled(sample.after)
        barred = steps.barred[sample.rows, : self.is_masked * self.task.actions.count]
        is_shown = (stages != LOGGED) | barred.any(axis=1)  # most logs have no masks
        # A logged step may come at any stage.
        stages = np.where(stages == LOGGED, np.arange(len(stages)) % self.horizon, stages)
        reach = settings.OUTLIER * 1.2  # in units, which are about a typical deviation
        usable = sample.whole & (np.abs(np.hstack([states, arrivals])).max(axis=1) < reach)
        weights = usable / np.where(sample.ended, sample.oversampling, 1)
        fields = states, sample.actions, stages, arrivals, sample.rewards / unit, sample.ended
        marks = weights, np.ones(len(states)), sample.rows, sample.rows < steps.outdated
        examples: Examples = singles(
            Examples(*fields, *marks, is_shown[:, None] * (2 * barred - 1))
        )
        return examples

    def _with_known_rewards(
        self,
        real: Examples,
        sample: Strides,
        scales: Scales,
        unit: Floats,
        rng: np.random.Generator,
    ) -> Examples:
        """The sample, and strides near it that only the user's reward function has seen."""
        if self.reward_function is None:
            return real
        columns, count = self.task.observations, int(settings.LABELLED_SHARE * len(sample.rows))
        smooth, noise = ~columns.discrete, rng.standard_normal((2, count, columns.size))
        shift = 0.5 * smooth * scales.observations.unit * noise[0]
        before = (sample.before[:count] + shift).clip(columns.low, columns.high)
        after = sample.after[:count] + shift + 0.5 * smooth * scales.moves.unit * noise[1]
        after = after.clip(columns.low, columns.high)
        rows = rng.integers(len(self.steps), size=count)  # another step's action
        path = np.linspace(before, after, self.stride + 1)
        path = np.where(smooth, path, path.round())
        rewards = sum(
            np.array(list(map(self.reward_function, here, self.steps.vectors[rows], there)))
            for here, there in itertools.pairwise(path)
        )
        frame = Coordinates(*scales.observations[:2], 1, 0)
        states, nothing = real.states[:count].copy(), np.zeros(count)
        states[:, : columns.size] = frame.scaled(before)
        made = states, self.steps.actions[rows], real.stages[:count], frame.scaled(after)
        joined = zip(
            real, (*made, rewards / unit, *[nothing] * 5, 0 * real.barred[:count]), strict=True
        )
        examples: Examples = singles(Examples(*map(np.concatenate, joined)))
        return examples

    def _noise_gain(self, previous: FittedEnsemble, sample: Strides) -> float:
        """A fit understates the noise of the steps that it has seen, so judge it on new ones."""
        gain = float(previous.ensemble.units.noise_gain)
        unseen = sample.whole & (sample.rows >= self.fitted_rows)
        if not unseen.any():
            return gain
        examples = self._examples(sample, previous.scales, previous.reward_unit).rows(unseen)
        surprise = np.nan_to_num(fitting.errors(previous.ensemble, examples).surprise)
        return 0.7 * gain + 0.3 * float(np.clip(surprise, 1, settings.MOST_NOISE_GAIN))

    def _notice_change(self) -> None:
        """Mark the earlier steps as outdated, if the fresh ones refute the latest forecasts."""
        if forecaster := self.forecaster:
            row = first_changed_row(forecaster, self.steps, self.fitted_rows, self.horizon)
            self.steps.outdated = self.steps.outdated if row is None else row

    def _inner_limits(self, scales: Scales, units: Units) -> Floats:
        """The user's limits in a state's coordinates, drawn in by what a forecast may be off."""
        if self.limits is None:
            return np.asarray(units.limits)
        (centre, unit, _), forecaster = scales.observations, self.forecaster
        low, high = (self.limits.low - centre) / unit, (self.limits.high - centre) / unit
        band = forecaster.width * forecaster.noise / unit if forecaster else 0.0
        margin = np.maximum(settings.LIMIT_MARGIN * band, settings.LEAST_LIMIT_MARGIN * units.spans)
        margin = np.minimum(margin, (high - low) / 3)
        return np.array([low + margin, high - margin])

    def restore(self, state: State) -> None:
        super().restore(state)
        self.unfitted = len(self.steps) > 0

    def cache(self) -> dict[str, Any]:
        return super().cache() | {"fit": trees.leaves(self.fit)}

    def restore_cache(self, cache: State) -> None:
        super().restore_cache(cache)
        checks.whole(
            "fitted", self.fitted, 0, checks.whole("total", self.steps.total, len(self.steps))
        )
        pace = checks.whole("pace", self.pace, 1, settings.LONGEST_STRIDE)
        checks.whole("stride", self.stride, 1, pace)
        checks.whole("memory", self.memory, 0, settings.MEMORIES[-1])
        if cache["fit"]:
            rng, integers = np.random.default_rng(0), self.task.observations.discrete
            sample, unit = self.steps.strides(1, rng), np.array(1.0)
            scales = Scales.of(sample, integers, 0)
            units = fitting.units_of(
                scales,
                self._examples(sample, scales, unit),
                integers,
                1,
                1,
                saturation(self.steps.after),
            )
            blank = self._blank(scales, unit, rng)
            blank = blank._replace(ensemble=blank.ensemble._replace(units=units))
            self.fit = fit = trees.restored("fit", blank, cache["fit"])
            checks.positive("a unit", min(*fit.scales.observations.unit, fit.reward_unit))


def _spread_out(rows: Floats, count: int) -> Floats:
    """So many of `rows`, with the latest closest together."""
    places = (len(rows) - 1) * (1 - np.linspace(0, 1, count) ** 1.5)
    chosen: Floats = rows[places.astype(int)]
    return chosen
