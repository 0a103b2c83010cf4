"""The policy network. It runs in JAX while it is trained, and in NumPy when it is played."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import (
    ActionCoding,
    Coordinates,
    state_inputs,
)
from rekwire.planning.rollouts import settings
from rekwire.stats.mlp import Array, Layers, mlp, new_layers, sigmoid

_SPAN = 5.2  # of the log of the noise


class Setting(NamedTuple):
    """What an actor is told of its problem."""

    columns: Array  # as long as an observation
    free: Array  # as long as the free part of an action
    labels: Array  # the features of each label
    horizon: Array  # infinite where the actor is to ignore the stage
    discount: Array  # of one stride, while learning
    true_discount: Array  # of one stride, in the objective
    beyond: Array  # the mean rest of an episode, in look-aheads; 0 if the discounts are equal

    @classmethod
    def of(cls, model: Dynamics) -> Self:
        objective = model.objective
        discount, horizon = objective.discount, objective.horizon or math.inf
        falls = model.time_between_falls
        if objective.horizon:  # looking further than this only adds noise
            near, far = settings.LOOK_AHEAD
            far *= 1 if falls else max(model.stride, settings.LEAST_STRIDE_AHEAD)
            discount = min(discount, 1 - 1 / min(max(horizon / 2, near), far))
        # A rush in the last steps would leave a plant at its limits where no fallback can hold it.
        is_short = horizon <= settings.SHORT_HORIZON and not model.limits
        is_timed = is_short or not objective.stationary
        beyond = (objective.discount - discount) * falls / 2
        return cls(
            columns=np.zeros(model.steps.columns, np.float32),
            free=np.zeros(len(model.coding.free), np.float32),
            labels=model.coding.labels,
            horizon=np.array(horizon if is_timed else math.inf, np.float32),
            discount=np.array(discount**model.stride, np.float32),
            true_discount=np.array(objective.discount**model.stride, np.float32),
            beyond=np.array(beyond, np.float32),
        )


class Actor(NamedTuple):
    layers: Layers
    linear: Array


def new_actor(inputs: int, coding: ActionCoding, taken: Floats, rng: np.random.Generator) -> Actor:
    """One that keeps among the free actions `taken`, outside which the model has no slopes."""
    free = len(coding.free)
    layers = new_layers([inputs, *[settings.WIDTH] * 2, coding.outputs + free], 0.01, rng)
    noise = (settings.FIRST_NOISE_SHARE * taken.std(axis=0)).clip(*settings.FIRST_ACTOR_NOISE)
    biases = layers[-1][1]
    biases[:free] = np.arctanh(taken.mean(axis=0).clip(-0.9, 0.9))
    biases[coding.outputs :] = np.log(_SPAN / np.log(settings.MOST_NOISE / noise) - 1)
    return Actor(layers, np.zeros((inputs, coding.outputs), np.float32))


def inputs(xp: Any, setting: Setting, states: Array, stages: Array, recall: Array) -> Array:
    """What actors and critics read. With a `recall` of 0 they see only the present."""
    features = len(setting.free) + setting.labels.shape[1]
    present, past = state_inputs(xp, states, len(setting.columns), features)
    ones = xp.ones_like(present[..., :1])
    time = (2 * xp.minimum(stages / setting.horizon, 1) - (setting.horizon < np.inf))[..., None]
    return xp.concatenate([present, past * recall, time * ones, (1 - recall) * ones], axis=-1)


def outputs(xp: Any, actor: Actor, x: Array) -> tuple[Array, Array]:
    """The free actions before they are squashed, then the labels' scores; and the noise's log."""
    y, count = mlp(xp, actor.layers, x), actor.linear.shape[1]
    noise = np.float32(np.log(settings.MOST_NOISE)) - _SPAN * sigmoid(xp, -y[..., count:])
    return y[..., :count] + x @ actor.linear, noise


def choice(
    coding: ActionCoding, output: Array, mask: Array, xp: Any = np,
    bounds: tuple[Array, Array] | None = None,
) -> Floats:  # fmt: skip
    """The action vector that an actor's `output` stands for, with its free features in `bounds`.

    All may have leading axes.
    """
    output, free = xp.where(xp.isnan(output), 0.0, output), len(coding.free)
    label = xp.argmax(xp.where(mask, xp.maximum(output[..., free:], -1e30), -np.inf), axis=-1)
    scaled = xp.tanh(output[..., :free])
    if bounds:
        scaled = xp.minimum(xp.maximum(scaled, bounds[0]), bounds[1])
    vector: Floats = coding.vector(scaled, label, xp)
    return vector


class FrozenActor(NamedTuple):
    """An actor with the coordinates that it was trained in."""

    actor: Actor
    coordinates: Coordinates
    setting: Setting

    def output(self, state: Array, stage: Array, recall: bool, xp: Any = np) -> tuple[Array, Array]:
        """`outputs` in a state, which may have leading axes."""
        stage = xp.asarray(stage, dtype=xp.float64)
        x = inputs(xp, self.setting, state, stage, float(recall or not self.coordinates.memory))
        return outputs(xp, self.actor, x)
