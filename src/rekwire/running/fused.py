"""A compiled agent and a compiled environment, run as one function."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rekwire.agents.compiled import CompiledAgent
from rekwire.core import jit
from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.core.atomic import atomic
from rekwire.core.objective import stray_return
from rekwire.core.task import layers, time_limit
from rekwire.envs.compiled import CompiledEnv
from rekwire.running.history import History
from rekwire.running.loop import play

_TRANSPARENT = (
    gymnasium.wrappers.TimeLimit,
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
)


class _OutOfRangeError(Exception):
    """Compiled code cannot word an error, so it stops and Python repeats the check."""


@jit.part
class _Learning(NamedTuple):
    policy: Any
    mask: Bools
    rewards: Floats  # of the episode under way
    stopped_at: Ints  # the stage, and whether the episode was complete
    limits: Floats  # (low, high) of a reward, of a return, and of the rest of a cut episode
    discount: float
    horizon: int

    def act(self, world: Any, stage: int) -> Any:
        return self.policy.act(world.state, stage, self.mask)

    def learn(
        self, world: Any, stage: int, action: int, reward: float, ended: bool, last: bool
    ) -> None:
        limits = self.limits
        self.policy.learn(stage, action, reward, world.state, self.mask, ended, last)
        self.rewards[stage] = reward
        allowed = limits[0] <= reward <= limits[1]
        if allowed and limits[3] < math.inf and last:
            complete = ended or stage + 1 == self.horizon
            least, most = (0.0, 0.0) if complete else (limits[4], limits[5])
            stray = stray_return(
                self.rewards, stage + 1, self.discount, limits[2], limits[3], least, most
            )
            allowed = math.isnan(stray)
        if not allowed:
            self.stopped_at[0], self.stopped_at[1] = stage, ended or stage + 1 == self.horizon
            raise _OutOfRangeError


@jit.part
class _Recommending(NamedTuple):
    policy: Any
    mask: Bools

    def act(self, world: Any, stage: int) -> tuple[int, bool]:
        return self.policy.recommend(world.state, stage, self.mask), False  # it has no forecast

    def learn(
        self, world: Any, stage: int, action: int, reward: float, ended: bool, last: bool
    ) -> None:
        pass


def _unchanged(thing: object, base: type, *methods: str) -> bool:
    return isinstance(thing, base) and all(
        getattr(getattr(thing, name), "__func__", None) is getattr(base, name) for name in methods
    )


def can_fuse(agent: Any, env: Any) -> bool:
    """Whether fusing would skip none of the user's own code."""
    *wrappers, core = layers(env)
    return (
        _unchanged(core, CompiledEnv, "reset", "step")
        and _unchanged(agent, CompiledAgent, "act", "observe", "best_action", "policy")
        and all(type(wrapper) in _TRANSPARENT for wrapper in wrappers)
        and not hasattr(core, "action_masks")
        and agent.action_mask is None
        and agent.may_fuse(time_limit(env))
        and agent.task.observation_space == core.observation_space
        and jit.is_compilable(agent.stepper)
    )


@atomic
def learn(
    agent: CompiledAgent, env: Any, seeds: Ints, limit: int, out: History
) -> Exception | None:
    """Train for one episode a seed, or until the data contradicts a range; give that error."""
    objective = agent.objective
    ranges = [*objective.allowed_rewards, *objective.allowed_returns]
    ranges = [-math.inf, math.inf] * 2 if objective.refuted else ranges
    limits = np.array([*ranges, *objective.unseen_remainder()])
    mask, rewards = np.ones(agent.task.actions.count, bool), np.zeros(limit)
    stopped_at = np.zeros(2, np.int64)
    done, first = 0, agent.episodes
    while done < len(seeds):
        chunk = slice(done, done + agent.prepare(len(seeds) - done))
        pilot = _Learning(
            agent.stepper, mask, rewards, stopped_at, limits,
            objective.discount, objective.horizon or 0,
        )  # fmt: skip
        try:
            _play(pilot, env, seeds[chunk], limit, out[chunk])
        except _OutOfRangeError:
            earned, broken = rewards[: stopped_at[0] + 1], np.count_nonzero(out.lengths)
            out.returns[broken], out.lengths[broken] = earned.sum(), len(earned)
            return agent.refute(
                objective.reward_contradiction(float(earned[-1]))
                or objective.return_contradiction(earned, bool(stopped_at[1]))
            )
        finally:
            agent.episodes = first + int(np.count_nonzero(out.lengths[: chunk.stop]))
        done = chunk.stop
    return None


@atomic
def recommend(agent: CompiledAgent, env: Any, seeds: Ints, limit: int, out: History) -> None:
    """Follow the recommended policy for one episode a seed."""
    pilot = _Recommending(agent.recommender(), np.ones(agent.task.actions.count, bool))
    _play(pilot, env, seeds, limit, out)


def _play(pilot: Any, env: Any, seeds: Ints, limit: int, out: History) -> None:
    world = env.unwrapped.world
    jit.fuse(play, pilot, world)(
        pilot, world, seeds, limit, out.returns, out.lengths, out.terminated, out.unknown_steps
    )
