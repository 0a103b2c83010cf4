"""A user's own environments and agents, for the commands to name as own_code:factory."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces

import rekwire


class Corridor(gymnasium.Env):
    """Four cells, where each step costs 1 and the fourth ends it: the optimum is -3."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)
    resets = 0
    on_reset = staticmethod(lambda resets: None)

    def __init__(self, cost=1.0, name=""):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Corridor.resets += 1
        Corridor.on_reset(Corridor.resets)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell = self.cell + 1 if action else 0
        return self.cell, -self.cost, self.cell == 3, False, {}


def corridor(**arguments):
    return gymnasium.wrappers.TimeLimit(Corridor(**arguments), 10)


def press_ctrl_c(times):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)


def with_own_features(env, **options):
    return rekwire.Sarsa(env, lambda cell, action: np.eye(8)[2 * cell + action], **options)


class Steady:
    """No rekwire agent: it takes action 0 for `wait` episodes, and action 1 ever after."""

    def __init__(self, env, seed, wait=0, raises=None, dies=None):
        self.wait, self.seed, self.raises, self.dies = wait, seed, raises, dies

    def act(self, observation, info):
        if self.seed == self.raises:
            raise ZeroDivisionError("on purpose")
        if self.seed == self.dies:
            os._exit(1)
        return int(self.wait <= 0)

    def observe(self, observation, reward, terminated, truncated, info):
        self.wait -= terminated or truncated

    def best_action(self, observation, stage, info):
        return int(self.wait <= 0)


class Rebuilt(Corridor, gymnasium.utils.EzPickle):
    """Copied by calling its constructor again, as Box2D's and MuJoCo's environments are."""

    def __init__(self, engine=None):
        Corridor.__init__(self)
        gymnasium.utils.EzPickle.__init__(self, engine)
        self.engine = engine and engine()


def forwards(cell, stage):
    return 1


def dials():
    """Three steps, counted in the first of five numbers, in an array that each step overwrites."""
    shown = np.zeros(5, np.int64)

    class Dials(gymnasium.Env):
        observation_space, action_space = spaces.MultiDiscrete([4] * 5), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            shown[0] = 0
            return shown, {}

        def step(self, action):
            shown[0] += 1
            return shown, self.np_random.random(), False, False, {}

    return gymnasium.wrappers.TimeLimit(Dials(), 3)
