"""What an actor earns in whole episodes of the model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.core.xla import compiled
from rekwire.models.continuous.dynamics import Dynamics
from rekwire.models.continuous.ensemble import Ensemble, limit_cost, payoff, predict
from rekwire.models.continuous.fitting import singles
from rekwire.models.continuous.settings import MEMBERS
from rekwire.planning.rollouts import actor as actors
from rekwire.planning.rollouts import settings
from rekwire.planning.rollouts.actor import Actor, FrozenActor, Setting
from rekwire.planning.rollouts.actor_critic import features
from rekwire.stats.mlp import Array


class Episodes:
    """Simulated episodes from `starts`, with the same luck for every actor that plays them."""

    def __init__(
        self,
        model: Dynamics,
        setting: Setting,
        starts: Floats,
        stage: int,
        rng: np.random.Generator,
        rows: Ints | None = None,
    ) -> None:
        """Exogenous columns go as they did after `rows`, if those are given."""
        self.model, self.setting, self.stage, frame = model, setting, stage, model.coordinates
        rested = frame.at_rest(starts, model.coding.size)
        self.states = singles(np.reshape(rested, (MEMBERS, -1, len(rested[0]))))
        self.steps = model.horizon - stage * (model.objective.horizon is not None)
        shape = settings.CONTEST_STRIDES, *self.states.shape[:2], model.steps.columns
        self.strides = min(-(-self.steps // frame.stride), shape[0])
        self.shocks = np.zeros(shape, np.float32)
        rng.standard_normal(dtype=np.float32, out=self.shocks[: self.strides])
        self.replayed = None if rows is None else model.replay(rows.reshape(MEMBERS, -1), shape[0])

    def mean_return(self, frozen: FrozenActor, charge: float = 0.0) -> float:
        """Less `charge` times the penalties for going past the limits.

        Past the strides that are simulated, it goes on as in their later half.
        """
        model, strides = self.model, self.strides
        assert model.fit is not None
        conversion = singles(model.coordinates.conversion(frozen.coordinates, model.coding.size))
        rewards = np.asarray(
            _rewards(
                frozen.actor, conversion, model.fit.ensemble, self.setting, self.states,
                np.float32(self.stage), self.shocks, self.replayed, np.int32(strides),
                np.float32(charge),
            ),
            float,
        )[:strides]  # fmt: skip
        rest = self.steps / model.stride - strides  # below 0 if the last stride is too long
        late, last = rewards[strides // 2 :], rewards[strides - 1 - strides // 10 :]
        kept = min(abs(last.mean()) / (abs(late.mean()) + 1e-300), 1.0)
        total = rewards.sum() + rest * (kept * last.mean() if rest > 0 else rewards[-1])
        return float(np.nan_to_num(total * model.fit.reward_unit))


@compiled
def _rewards(
    actor: Actor, conversion: Array, ensemble: Ensemble, setting: Setting, states: Array,
    first: Array, shocks: Array, replayed: Array, strides: Array, charge: Array,
) -> Array:  # fmt: skip
    """The discounted reward of each stride, averaged over the episodes."""

    def step(carried: Any) -> Any:
        done, states, weights, rewards = carried
        stage = first + done * ensemble.units.stride
        x = actors.inputs(jnp, setting, states * conversion[0] + conversion[1], stage, 1.0)
        actions = features(ensemble, setting, states, actors.outputs(jnp, actor, x)[0])
        luck = shocks[done], None if replayed is None else replayed[done]
        move = predict(ensemble, states, actions, stage, *luck)
        earned, going = payoff(ensemble, move)
        earned -= charge * limit_cost(ensemble.units, move)
        rewards = rewards.at[done].set((weights * earned).mean())
        weights = weights * going * setting.true_discount
        return done + 1, move.states, weights, rewards

    def goes_on(carried: Any) -> Array:
        return (carried[0] < strides) & (carried[2].max() > 1e-3)

    start = 0, states, jnp.ones(states.shape[:2]), jnp.zeros(len(shocks))
    return jax.lax.while_loop(goes_on, step, start)[3]
