"""The exact tables of the structured environments, written out from their descriptions."""

import itertools

import numpy as np


def ring(machines, coupling=0.0):
    """(states, rewards[state, action], moves[state, action, successor], starts) of SysAdmin."""
    states = np.array(list(itertools.product([0, 1], repeat=machines)))
    stays_up = np.where(np.roll(states, 1, axis=1), 0.95, 0.7) - coupling * (1 - states[:, :1])
    up = np.maximum(np.where(states, stays_up, 0.05)[:, None], np.eye(machines + 1, machines))
    moves = np.ones((len(states), machines + 1, 1))
    for chance in np.moveaxis(up, 2, 0):
        faces = np.stack([1 - chance, chance], axis=2)
        moves = (moves[..., None] * faces[:, :, None]).reshape(*chance.shape, -1)
    rewards = np.tile(states.mean(axis=1, keepdims=True), machines + 1)
    return states, rewards, moves, states.all(axis=1) * 1.0


def corridor(length, lanes, tilt):
    """The same for NoisyCorridor."""
    states = np.array(list(itertools.product(range(length), range(lanes))))
    moves = np.zeros((len(states), 3, length))
    for index, (place, lane) in enumerate(states):
        moves[index, 2, place] = 1
        for action in 0, 1:
            chance = 0.5 + (tilt if action == lane % 2 else -tilt)
            moves[index, action, min(place + 1, length - 1)] += chance
            moves[index, action, max(place - 1, 0)] += 1 - chance
    rewards = np.tile(states[:, :1] / (length - 1), 3)
    return states, rewards, moves.repeat(lanes, axis=2) / lanes, (states[:, 0] == 0) / lanes


class Truth:
    """Dynamic programming on such tables. With a discount, `horizon` only cuts the sum off."""

    def __init__(self, tables, horizon, discount=1.0):
        self.states, self.rewards, self.moves, self.starts = tables
        self.horizon, self.discount = horizon, discount
        self.values = np.zeros(len(self.states))
        for _ in range(horizon):
            self.values = (self.rewards + discount * self.moves @ self.values).max(axis=1)
        self.optimum = float(self.starts @ self.values)

    def score(self, choose, negligible=0.0):
        """The return of `choose(observation, stage)`; `negligible` chances count as earning 0."""
        reach, total, actions = self.starts, 0.0, np.full(len(self.states), -1)
        for stage in range(self.horizon):
            here = np.flatnonzero(reach > negligible)
            for state in here if self.discount == 1 else here[actions[here] < 0]:
                actions[state] = choose(self.states[state], stage)
            total += self.discount**stage * reach[here] @ self.rewards[here, actions[here]]
            reach = reach[here] @ self.moves[here, actions[here]]
        return float(total)
