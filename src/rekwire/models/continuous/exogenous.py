"""Finding the columns that no action moves, such as a schedule, a price or the weather."""

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.models.continuous import settings
from rekwire.models.continuous.encoding import in_state
from rekwire.models.continuous.ensemble import Ensemble
from rekwire.models.continuous.fitting import Examples, errors
from rekwire.models.continuous.scales import standardised
from rekwire.models.continuous.steps import LOGGED, Trajectories


def exogenous_columns(
    ensemble: Ensemble,
    examples: Examples,
    squares: Floats,
    steps: Trajectories,
    earlier: Floats | float,
) -> Bools:
    """Those that follow a schedule, or chance.

    `squares` are the ensemble's errors on `examples`, and `earlier` marks what the last fit found.
    """
    found: Bools = _scheduled(steps) | _disturbances(ensemble, examples, squares, steps, earlier)
    return found & ~found.all()


def decide_rewards(exogenous: Bools, examples: Examples) -> bool:
    """Whether they explain most of the reward, as prices do, and a set point does not."""
    seen = np.hstack([examples.states[:, : len(exogenous)], examples.arrivals])
    inputs = standardised(seen[:, np.tile(exogenous, 2)].astype(float))
    rewards = standardised(examples.rewards.astype(float))
    errors = rewards - inputs @ np.linalg.lstsq(inputs, rewards)[0]
    return bool(errors.var() < 1 - settings.EXOGENOUS_REWARDS)


def _scheduled(steps: Trajectories) -> Bools:
    """The columns that change, and in every episode alike."""
    rows = np.flatnonzero(steps.stages != LOGGED)
    rows = np.union1d(rows[: settings.SAMPLE], rows[-settings.SAMPLE :])
    rows = rows[steps.stages[rows].argsort()]
    is_repeat, after = np.diff(steps.stages[rows]) == 0, steps.after[rows]
    is_alike = (after[1:] == after[:-1])[is_repeat].all(axis=0)
    scheduled: Bools = is_alike & (after != steps.before[rows])[1:][is_repeat].any(axis=0)
    scheduled &= (steps.stages[rows] == 0).sum() > 2  # any two episodes begin much alike
    return scheduled


def _disturbances(
    ensemble: Ensemble,
    examples: Examples,
    squares: Floats,
    steps: Trajectories,
    earlier: Floats | float,
) -> Bools:
    """The largest set of restless columns that depend on nothing else, if chance drives it.

    To include a controlled one would leave nothing to learn, so the ensemble and a regression must
    both find no influence. Those found `earlier` get more slack: a good policy foretells them.
    """
    slack, stride = 1 + settings.EXOGENOUS_SLACK * earlier, int(ensemble.units.stride)
    # What seldom moves may only be waiting for the right action.
    moving = steps.after[-settings.SAMPLE :] != steps.before[-settings.SAMPLE :]
    found: Bools = moving.mean(axis=0) > settings.RESTLESS
    usual = squares + settings.NEGLIGIBLE_ERROR
    while ((slack * usual)[found] > settings.CHANCE_ERROR).any():
        blind = errors(ensemble, _shuffled(examples, found)).squares
        moved = blind > slack * settings.SHUFFLED_ERROR * usual
        for ahead in settings.INFLUENCE_STRIDES:
            moved |= _influence(steps, found, ahead * stride) > slack * settings.INFLUENCE
        if not (found & moved).any():
            return found
        found &= ~moved
    return np.zeros_like(found)


def _shuffled(examples: Examples, kept: Bools) -> Examples:
    """With another example's actions, and its columns but for the `kept`."""
    other = examples.rows(slice(None, None, -1))
    kept = in_state(np, kept, examples.actions.shape[1], examples.states.shape[1])
    states = np.where(kept, examples.states, other.states)
    return examples._replace(states=states, actions=other.actions)


def _influence(steps: Trajectories, own: Bools, ahead: int) -> Floats:
    """The share of each column's future that the action and the others explain, given the `own`."""
    rows = np.flatnonzero(steps.depths >= ahead - 1)[-settings.SAMPLE :] - (ahead - 1)
    present, futures = steps.before[rows], steps.after[rows + ahead - 1]
    by_chance = settings.CHANCE_INFLUENCE * ahead / max(len(rows), 1)  # the futures overlap
    if by_chance > 2 * settings.INFLUENCE or len(rows) < 3 * (steps.columns + steps.coding.size):
        return np.ones(steps.columns)  # too few to rule an influence out

    def unexplained(inputs: Floats) -> Floats:
        inputs, moves = standardised(inputs), standardised(futures - present)
        residuals = moves - inputs @ np.linalg.lstsq(inputs, moves)[0]
        variances: Floats = (residuals**2).sum(axis=0) / (len(rows) - inputs.shape[1] - 1)
        return variances + settings.NEGLIGIBLE_ERROR

    everything = np.hstack([present, steps.actions[rows]])
    return 1 - unexplained(everything) / unexplained(present[:, own]) - by_chance
