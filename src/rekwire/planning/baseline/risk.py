"""The risk of passing a limit: what each action has done, and what it does in nearby states."""

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.jit import kernel
from rekwire.core.operating_limits import Limits
from rekwire.models.finite.tally import Tally
from rekwire.planning.baseline import settings
from rekwire.planning.baseline.frequencies import Frequencies
from rekwire.stats.outcomes import COUNT, END, SIZE, START, VISITS

_LEAST, _MOST, _MEAN = range(3)


@kernel
def _nearby(
    pairs: Ints, targets: Ints, stats: Floats, states: Floats, units: Floats,
    ending_targets: Ints, endings: Floats, box: Floats, nodes: Ints, is_random: bool,
) -> tuple[Floats, Floats, Floats]:  # fmt: skip
    """For each of `nodes` and each action: the least, most and mean change of each column near
    there; the share of the samples wanted that this rests on; and its own steps out of `box`.
    """
    actions, columns, window = pairs.shape[1], states.shape[1], settings.WINDOW
    changes = np.zeros((len(nodes), actions, 3, columns))
    trust, outside = np.zeros((len(nodes), actions)), np.zeros((len(nodes), actions))
    for index, node in enumerate(nodes):
        first = max(node - window, 0)
        distances = np.zeros(min(node + window, len(states)) - first)
        for k in range(len(distances)):
            for column in range(columns):
                gap = (states[first + k, column] - states[node, column]) / units[column]
                distances[k] += gap * gap
        distances[node - first] = -1.0
        for action in range(actions):
            left, found = distances.copy(), changes[index, action]
            for k in range(len(left)):
                left[k] = left[k] if pairs[first + k, action, SIZE] else np.inf
            samples = 0.0
            while trust[index, action] < 1 - 1e-9 and left.min() < np.inf:
                other = first + left.argmin()
                left[other - first] = np.inf
                start, visits = pairs[other, action, START], pairs[other, action, VISITS]
                for row in range(start, start + pairs[other, action, SIZE]):
                    result, is_out = states[max(targets[row], 0)], False
                    for k in range(len(endings) if targets[row] <= END else 0):
                        result = endings[k] if ending_targets[k] == targets[row] else result
                    count = stats[row, COUNT]
                    for column in range(columns):
                        change = result[column] - states[other, column]
                        if not samples or change < found[_LEAST, column]:
                            found[_LEAST, column] = change
                        if not samples or change > found[_MOST, column]:
                            found[_MOST, column] = change
                        found[_MEAN, column] += (change - found[_MEAN, column]) * (
                            count / (samples + count)
                        )
                        is_out |= not box[0, column] <= result[column] <= box[1, column]
                    samples += count
                    outside[index, action] += count * (is_out and other == node)
                steady = 1.0 if other == node else 1 / settings.STEADY_STATES
                share = visits / settings.SAMPLES if is_random else steady
                trust[index, action] = min(trust[index, action] + share, 1.0)
    return changes, trust, outside


class Reach:
    """How far each action may move the observation from some `nodes`, and whether past a limit.

    With a fallback, a guess from few samples is widened. With none, nothing else could act.
    """

    def __init__(self, tally: Tally, nodes: Ints, limits: Limits, has_fallback: bool) -> None:
        self._space, self._limits = tally.task.observations, limits
        states, is_random = tally.states.array, tally.outcomes > tally.tried
        self._units = (np.ptp(states, axis=0) if len(states) else np.ones(len(limits.low))).clip(1)
        self._changes, trust, outside = _nearby(
            *tally.arrays(), states, self._units, np.array(list(tally.ending_rows), np.int64),
            tally.endings.array, np.array([limits.low, limits.high]), nodes, is_random,
        )  # fmt: skip
        self._states, visits = states[nodes], tally.pairs.array[nodes, :, VISITS]
        stride = np.abs(self._changes).max(axis=(1, 2)).clip(1)[:, None]
        margin = has_fallback * np.ceil(stride * (1 - trust[..., None]))
        widened = self._changes[:, :, _LEAST] - margin, self._changes[:, :, _MOST] + margin
        self._ends = self._states[:, None] + np.array(widened)
        # Only its own record speaks against the fallback's action.
        self._suggested = tally.suggestions(nodes) * (visits > 0)
        is_unsure = (is_random | (visits == 0)) & (tally.suggestions(nodes) == 0)
        self._doubt = is_unsure * settings.GUESSED_RISK / (visits + 1)
        self.risk: Floats = np.maximum(
            outside / visits.clip(1), self._doubt * self._pass(self._ends)
        )

    def recovery_risk(self) -> Floats:
        """The same for the steps after, if the fallback moves as in the nearest state it met."""
        from scipy.spatial import KDTree  # slow to import

        met = np.flatnonzero(self._suggested.any(axis=1))
        passes = np.zeros(self._doubt.shape, bool)
        if len(met):
            states = self._states[met]
            tree = KDTree(states / self._units)
            moves = self._changes[met, self._suggested[met].argmax(axis=1)]
            # A trend carries what was seen to other states, as from one speed to a higher one.
            slopes = np.linalg.lstsq(states - states.mean(axis=0), moves[:, _MEAN])[0]
            # Momentum is the state's, so an action may also move it as the fallback's did there.
            ends, pairs = self._ends.copy(), self._doubt > self.risk
            ends[0, met] = np.minimum(ends[0, met], (states + moves[:, _LEAST])[:, None])
            ends[1, met] = np.maximum(ends[1, met], (states + moves[:, _MOST])[:, None])
            points = ends[:, pairs]
            for _ in range(settings.RECOVERY_STEPS):
                points = points.clip(self._space.low, self._space.high)
                distances, nearest = tree.query(points / self._units)
                changes = moves[nearest] + ((points - states[nearest]) @ slopes)[:, :, None]
                # From a state that it never met, it may go one further than it seems to.
                further = np.sign(changes[:, :, _MEAN].round(6)) * np.expand_dims(
                    distances > 1e-9, -1
                )
                for end in _LEAST, _MOST:
                    passes[pairs] |= self._pass(points + changes[:, :, end] + further)
                points = points + changes[:, :, _MEAN]
        return np.asarray(passes * self._doubt)

    def _pass(self, ends: Floats) -> Bools:
        inside_space = ends.round().clip(self._space.low, self._space.high)
        return np.asarray(self._limits.outside(inside_space).any(axis=0))


def later_risk(model: Frequencies, first: Floats, usable: Bools) -> Floats:
    """The discounted violations after a pair's own step, if the safest `usable` action follows."""
    later = np.zeros(model.shape)
    for _ in range(settings.RISK_SWEEPS):
        least = (first + later).min(axis=1, where=usable, initial=np.inf)
        before, later = later, settings.RISK_DISCOUNT * model.expect(model.following(least))
        if (later - before).max(initial=0) < settings.NO_RISK / 10:
            break
    return later


def safest(risk: Floats, usable: Bools) -> Bools:
    """The actions that are about as safe as the safest of those `usable`, or safer."""
    least = risk.min(axis=-1, where=usable, initial=np.inf, keepdims=True)
    return np.asarray(risk <= settings.RISK_RATIO * least + settings.NO_RISK)
