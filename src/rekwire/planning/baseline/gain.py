"""What advice from a log gains over the logged controller, checked on episodes held out."""

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.finite.folds import FOLDS, Folds
from rekwire.models.finite.tally import Tally
from rekwire.planning.baseline import settings
from rekwire.planning.baseline.frequencies import Advice, Frequencies

# The rows of a Hadamard matrix: seven splits into halves, as unlike each other as can be.
_SPLITS = np.array([[(row & k).bit_count() % 2 for k in range(FOLDS)] for row in range(1, FOLDS)])


class _Sample:
    """Some of a log's episodes as a problem, in which the logged controller is their habits."""

    def __init__(self, tally: Tally, folds: Folds, weights: Floats) -> None:
        self.model = Frequencies(tally, *folds.outcomes_of(weights))
        self.starts = folds.starts_of(weights)
        self.logged = self.starts @ self.model.values(self.model.visits)[-1]

    def gain(self, advice: Advice) -> float:
        """An action that this sample lacks does as the logged ones do, less a typical step."""
        model, nodes = self.model, np.arange(len(self.starts))
        with np.errstate(invalid="ignore"):
            habits = model.visits / model.visits.sum(axis=1, keepdims=True)
        shares = model.counts / model.counts.sum()

        def backup(values: Floats, left: int) -> Floats:
            q = model.expect(worth := model.worth(values))
            chosen = advice.actions[min(left, len(advice.actions) - 1)]
            guess = (habits * q).sum(axis=1) - np.sqrt(shares @ (worth - shares @ worth) ** 2)
            is_seen = (chosen >= 0) & model.tried[nodes, chosen]
            return np.asarray(np.where(is_seen, q[nodes, chosen], guess))

        return float(self.starts @ model.induct(backup)[-1] - self.logged)


def forecast_gain(
    tally: Tally, folds: Folds, advice: Advice, allowed: Bools
) -> tuple[float, float] | None:
    """A range for the mean return of `advice`, less that of the logged controller.

    Advice flatters itself on the episodes that it came from. The low end takes off what advice
    from half of them loses on the other half. The standard error is Fay's: each half in turn weighs
    three times the other, so that no action goes missing.
    """
    if folds.steps - folds.episodes != tally.steps or folds.episodes < FOLDS:
        return None
    flattery, differences = [], []
    for split in _SPLITS:
        first, second = (_Sample(tally, folds, 0.5 + side) for side in (split, 1 - split))
        differences.append(first.gain(advice) - second.gain(advice))
        halves = [_Sample(tally, folds, 1.0 * side) for side in (split, 1 - split)]
        for fitted, held_out in halves, halves[::-1]:
            own = fitted.model.advise(fitted.model.tried & allowed)
            flattery.append(fitted.gain(own) - held_out.gain(own))
    whole = _Sample(tally, folds, np.ones(FOLDS))
    unseen = 3 * whole.model.scale / folds.episodes  # something too rare to be in the log
    margin = settings.GAIN_ERRORS * np.sqrt(np.mean(np.square(differences))) + unseen
    gain = whole.gain(advice)
    return float(gain - max(float(np.mean(flattery)), 0) - margin), float(gain + margin)
