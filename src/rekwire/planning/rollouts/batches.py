"""Where the rollouts that train an actor start, and their randomness."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rekwire.core.arrays import Floats
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.encoding import in_state
from rekwire.models.continuous.fitting import Examples
from rekwire.models.continuous.scales import are_smooth
from rekwire.models.continuous.settings import MEMBERS, WIDE_FROM
from rekwire.planning.rollouts import settings
from rekwire.stats.mlp import Array


class RolloutBatch(NamedTuple):
    """One update's rollouts. The last three have a leading axis of strides."""

    states: Array
    stages: Array
    recall: Array
    action_noise: Array
    shocks: Array
    replayed: Array


def batches(
    model: Dynamics, examples: Examples, rng: np.random.Generator
) -> Iterator[RolloutBatch]:
    """Stacks of as many as one compiled call takes, without end."""
    columns, coding = model.steps.columns, model.coding
    is_wide = columns + coding.size >= WIDE_FROM
    length = settings.WIDE_ROLLOUT if is_wide else settings.ROLLOUT
    lanes = settings.CHUNK, MEMBERS, settings.STRIDES // length // MEMBERS
    strides = settings.CHUNK, length, *lanes[1:]
    jitter = in_state(np, _jitter(model, examples), coding.size, examples.states.shape[1])
    # Few rows come early in an episode, and much of the return hangs on them.
    early = 1 / (1 + examples.stages / model.stride) ** 1.5
    share = settings.EARLY_SHARE * min(1, settings.EARLY_HORIZON / np.ptp(examples.stages).clip(1))
    shares = 1 - share + share * early / early.mean()
    totals, forgetful = (
        np.cumsum(shares, dtype=float),
        settings.FORGETFUL_SHARE * bool(model.memory),
    )
    while True:
        starts = examples.rows(totals.searchsorted(totals[-1] * rng.random(lanes)))
        free = rng.standard_normal((*strides, len(coding.free)))
        labels = rng.gumbel(size=(*strides, len(coding.labels)))
        replayed = model.replay(starts.places.astype(int), length)
        shifts = rng.standard_normal((*lanes, columns), np.float32) @ jitter
        yield RolloutBatch(
            starts.states + shifts * (rng.random((*lanes, 1)) < settings.JITTERED_SHARE),
            starts.stages,
            (rng.random((*lanes, 1)) >= forgetful).astype(np.float32),
            np.concatenate([free, labels], axis=-1, dtype=np.float32),
            rng.standard_normal((*strides, columns), np.float32),
            None if replayed is None else replayed.swapaxes(0, 1),
        )


def _jitter(model: Dynamics, examples: Examples) -> Floats:
    """The root of the covariance of noise on a rollout's first observation. Switches get none.

    Goals, which stay fixed through an episode, vary as they do between episodes, and so does what
    follows from them. Varying all of a start so would make poses that no body can take.
    """
    observations = examples.states[:, : model.steps.columns].astype(float)
    starts = observations[examples.stages == 0].clip(-3, 3)
    is_goal = (model.steps.before == model.steps.after).all(axis=0)
    covariance = settings.JITTER**2 * np.eye(observations.shape[1])
    if len(starts) > 1 and is_goal.any():
        starts -= starts.mean(axis=0)
        goals = starts[:, is_goal]
        covariance += np.cov((goals @ np.linalg.lstsq(goals, starts)[0]).T)
    values, vectors = np.linalg.eigh(covariance)
    root = np.sqrt(values.clip(0))[:, None] * vectors.T
    jitter: Floats = (root * (are_smooth(observations) & ~model.integers)).astype(np.float32)
    return jitter
