"""Which untried actions could shorten the way, in a problem that is all about its length."""

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.finite.tally import Tally
from rekwire.planning.baseline import settings
from rekwire.planning.baseline.frequencies import Frequencies


def worth_trying(tally: Tally, model: Frequencies, allowed: Bools) -> Bools:
    """Every pair, unless each step has cost the same and each action has made one move or none.

    Then that predicts the untried pairs, and only those on the shortest way are worth a risk. No
    guess is taken to end an episode, so such a way must lead back to a known state.
    """
    space, (nodes, actions) = tally.task.observations, model.shape
    is_going, origins = model.targets < nodes, tally.states.array[model.owners // actions]
    costs, changes = np.unique(model.rewards[is_going]), tally.results() - origins
    has_moved = changes.any(axis=1)
    moves = np.unique(np.column_stack([model.owners % actions, changes])[has_moved], axis=0)
    if (
        tally.by_stage
        or model.is_random
        or not (len(costs) == 1 and costs[0] < 0 and not is_going.all())
        or len(set(moves[:, 0])) < len(moves)
        or (space.count or np.inf) * actions > settings.MAX_GUESSED_PAIRS
    ):
        return np.ones(model.shape, bool)
    sizes, movers = (space.high - space.low + 1).astype(int), moves[:, 0].astype(int)
    places = np.ravel_multi_index(tuple((tally.states.array - space.low).astype(int).T), sizes)
    digits = np.indices(sizes.tolist()).reshape(len(sizes), -1).T
    count, reached = len(digits), digits[:, None] + moves[:, 1:].astype(int)
    following, known = np.full((count, actions), count), np.full((count, actions), -np.inf)
    following[:, movers] = np.ravel_multi_index(tuple(reached.T), sizes, "clip").T
    guessed = known.copy()
    slack = -costs[0] / 1024  # a guess costs this much more, so that the fewest are relied on
    is_inside = ((reached >= 0) & (reached < sizes)).all(axis=2)
    guessed[:, movers] = np.where(is_inside, costs - slack, -np.inf)
    tried = places[model.owners // actions], model.owners % actions
    following[tried] = np.append(places, count)[model.targets]
    known[tried] = guessed[tried] = model.rewards
    for rewards in known, guessed:
        rewards[places] = np.where(allowed, rewards[places], -np.inf)
    now, hoped = (_shortest(following, rewards)[places] for rewards in (known, guessed))
    best = hoped.max(axis=1, keepdims=True)
    is_shortcut = (hoped > best - slack / 2) & (best > now.max(axis=1, keepdims=True) + slack)
    return np.asarray(is_shortcut | ~np.isin(np.arange(actions), movers))


def _shortest(following: Ints, rewards: Floats) -> Floats:
    """Action values by Bellman-Ford. One past the last state is the ending."""
    values = np.append(np.full(len(rewards), -np.inf), 0.0)
    for _ in range(settings.MAX_SWEEPS):
        q: Floats = rewards + values[following]
        if np.array_equal(best := q.max(axis=1), values[:-1]):
            break
        values[:-1] = best
    return q
