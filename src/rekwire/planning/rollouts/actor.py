"""The policy network. It runs in JAX while it is trained, and in NumPy when it is played."""

from typing import Any, NamedTuple

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.continuous.encoding import ActionCoding, Coordinates, state_inputs
from rekwire.planning.rollouts import settings
from rekwire.stats.mlp import Array, Layers, mlp, new_layers, sigmoid


class Setting(NamedTuple):
    """What an actor is told of its problem."""

    columns: Array  # as long as an observation
    free: Array  # as long as the free part of an action
    labels: Array  # the features of each label
    horizon: Array  # infinite where the actor is to ignore the stage
    discount: Array  # of one stride, while learning
    true_discount: Array  # of one stride, in the objective


class Actor(NamedTuple):
    layers: Layers
    linear: Array


def new_actor(inputs: int, coding: ActionCoding, rng: np.random.Generator) -> Actor:
    """One that does next to nothing."""
    sizes = [inputs, settings.WIDTH, settings.WIDTH, coding.outputs + len(coding.free)]
    return Actor(new_layers(sizes, 0.01, rng), np.zeros((inputs, coding.outputs), np.float32))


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
    noise = np.float32(np.log(settings.MOST_NOISE)) - 5.2 * sigmoid(xp, -y[..., count:] - 1.5)
    return y[..., :count] + x @ actor.linear, noise


def choice(coding: ActionCoding, output: Floats, mask: Bools) -> Floats:
    """The action vector that an actor's `output` stands for."""
    output, free = np.nan_to_num(output), len(coding.free)
    label = int(np.where(mask, output[free:].clip(-1e30), -np.inf).argmax())
    return coding.vector(np.tanh(output[:free]), label)


class FrozenActor(NamedTuple):
    """An actor with the coordinates that it was trained in."""

    actor: Actor
    coordinates: Coordinates
    setting: Setting

    def output(self, state: Floats, stage: int, recall: bool) -> tuple[Floats, Floats]:
        """`outputs` in one state."""
        x = inputs(
            np, self.setting, state, np.float64(stage), float(recall or not self.coordinates.memory)
        )
        return outputs(np, self.actor, x)


class Player:
    """Plays a frozen actor, and remembers as much of the episode as that needs."""

    def __init__(self, frozen: FrozenActor | None, coding: ActionCoding) -> None:
        self.frozen, self.coding = frozen, coding
        self.reset()

    def reset(self) -> None:
        self._observations: list[Floats] = []
        self._actions: list[Floats] = []

    def __call__(self, state: Floats, stage: int, mask: Bools, recall: bool = True) -> Floats:
        if self.frozen is None:
            return choice(self.coding, np.zeros(self.coding.outputs), mask)
        frame, coding = self.frozen.coordinates, self.coding
        latest = frame.latest([*self._observations, state], self._actions, coding.size)
        action = choice(coding, self.frozen.output(latest, stage, recall)[0], mask)
        if kept := frame.memory * frame.stride:
            self._observations = [*self._observations, state][-kept:]
            self._actions = [*self._actions, coding.features(action[None])[0]][-kept:]
        return action

    def take(self, action: Floats) -> None:
        self._actions[-1:] = [self.coding.features(action[None])[0] for _ in self._actions[-1:]]
