"""Problems of several integers, from a rule or a table, with exact dynamic programming on them."""

import math

import gymnasium
import numpy as np
import scipy.sparse
from gymnasium import spaces
from mdps import Exact


class Rule(gymnasium.Env):
    """`rule(*columns, action, noise)` gives the next columns and the reward, also for arrays.

    `noise` is drawn with the probabilities `odds`. Episodes begin at `start`.
    """

    def __init__(self, sizes, actions, odds, rule, start, horizon, names):
        self.observation_space = spaces.MultiDiscrete(sizes)
        self.action_space = spaces.Discrete(actions)
        self.odds, self.rule, self.start = np.divide(odds, np.sum(odds)), rule, start
        self.horizon, self.names, self._below = horizon, names, self.odds.cumsum()[:-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array(self.start)
        return self.state, {}

    def step(self, action):
        noise = self._below.searchsorted(self.np_random.random())
        after, reward = self.rule(*self.state, action, noise)
        self.state = np.array(after)
        return self.state, float(reward), False, False, {}


class Problem:
    """An environment, and dynamic programming on its numbered states."""

    def __init__(self, env, exact, observations, names=None):
        self.env, self.exact, self.observations, self.names = env, exact, observations, names

    def score(self, agent):
        """The exact expected return of `best_action`."""
        observations = self.observations

        class Numbered:
            def best_action(self, state, stage):
                return agent.best_action(observations[state], stage)

        return self.exact.score(Numbered())


def ruled(*arguments):
    env = Rule(*arguments)
    sizes, actions = env.observation_space.nvec, env.action_space.n
    *columns, action = np.indices([*sizes, actions]).reshape(len(sizes) + 1, -1)
    exact, pairs = object.__new__(Exact), np.arange(len(action))
    exact.horizon, exact.discount, exact.shape = env.horizon, 1.0, (math.prod(sizes), actions)
    exact.starts = np.eye(1, exact.shape[0], np.ravel_multi_index(env.start, sizes))[0]
    exact.rewards, exact.moves = 0.0, 0
    for noise, chance in enumerate(env.odds):
        after, reward = env.rule(*columns, action, noise)
        entries = np.full(len(pairs), chance), (pairs, np.ravel_multi_index(after, sizes))
        exact.moves += scipy.sparse.csr_array(entries, shape=(len(pairs), exact.shape[0]))
        exact.rewards += chance * reward
    states = np.array(list(np.ndindex(*sizes)))
    return Problem(gymnasium.wrappers.TimeLimit(env, env.horizon), exact, states, env.names)


def as_columns(env, sizes, horizon, names=None):
    """A problem with a table `P`, whose states are shown as digits, and with no mask."""
    states = np.array(list(np.ndindex(*sizes)))

    class Digits(gymnasium.Env):
        observation_space, action_space = spaces.MultiDiscrete(sizes), env.action_space

        def reset(self, *, seed=None, options=None):
            return states[env.reset(seed=seed)[0]], {}

        def step(self, action):
            state, reward, ended, cut, _ = env.step(action)
            return states[state], reward, ended, cut, {}

    shown = gymnasium.wrappers.TimeLimit(Digits(), horizon)
    return Problem(shown, Exact(env, horizon), states, names)
