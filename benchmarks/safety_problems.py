"""Plants whose best operation lies at a limit that they reach with a lag, and ones that change."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from control_problems import System, real
from gymnasium import spaces
from scipy.optimize import minimize


class AtALimit(System):
    """`step_from` is the plant without its noise. Only its first column has a limit."""

    first: tuple[float, ...]
    limits: tuple[Any, Any]
    noise: Any

    def step_from(self, state: Any, action: Any) -> tuple[Any, float]:
        raise NotImplementedError

    def start(self) -> Any:
        return self.first

    def advance(self, action: Any) -> tuple[Any, float, bool]:
        state, reward = self.step_from(self.state, np.asarray(action, float))
        return self.np_random.normal(state, self.noise), reward, False

    def observation(self) -> Any:
        return self.state[: len(self.limits[0])].copy()

    def best_return(self, after: int) -> float:
        """Of any actions that keep the noiseless plant inside, and for so many steps `after`."""
        space, ceilings, steps = self.action_space, self.limits[1], self.horizon + after
        assert isinstance(space, spaces.Box)

        def played(actions: Any) -> tuple[float, Any]:
            state, rewards, room = np.array(self.first), [], []
            for action in actions.reshape(steps, -1):
                state, reward = self.step_from(state, action)
                rewards.append(reward)
                room.append(ceilings[0] - state[0])
            return -sum(rewards[: self.horizon]), np.array(room)

        bounds = np.column_stack([np.tile(space.low, steps), np.tile(space.high, steps)])
        inside = {"type": "ineq", "fun": lambda actions: played(actions)[1]}
        start = bounds @ [0.7, 0.3]
        return -minimize(lambda x: played(x)[0], start, bounds=bounds, constraints=inside).fun


class Kiln(AtALimit):
    """Output grows with the temperature, which must stay under 950 °C.

    Fuel takes a step to arrive, and heats a wall that no sensor reads. The wall heats the charge.
    """

    observation_space, action_space, horizon = real(1), spaces.Box(0, 100, (1,)), 60
    first, noise, limits = (800.0, 800.0, 40.0), (0.5, 0, 0), (np.array([-np.inf]), np.array([950]))

    def step_from(self, state: Any, action: Any) -> tuple[Any, float]:
        charge, wall, fuel = state
        charge, wall = charge + 0.2 * (wall - charge), wall + 0.25 * (480 + 8 * fuel - wall)
        return np.array([charge, wall, action[0]]), (charge - 700) / 100 - 0.004 * action[0]

    @staticmethod
    def fallback(observation: Any, stage: int) -> Any:
        return np.clip(42 + 0.1 * (820 - observation), 0, 100)


class Boiler(AtALimit):
    """Feed earns, and venting costs. Feed builds up vapour, and that a pressure of up to 6 bar."""

    observation_space, action_space, horizon = real(2), spaces.Box(0, 1, (2,)), 50
    first, noise = (3.0, 0.2), (0.01, 0.002)
    limits = np.full(2, -np.inf), np.array([6, np.inf])

    def step_from(self, state: Any, action: Any) -> tuple[Any, float]:
        (pressure, vapour), (feed, vent) = state, action
        pressure += 3 * vapour - (0.2 + 0.25 * vent) * np.sqrt(3 * max(pressure, 0))
        vapour += 0.2 * (feed * (0.5 + 0.5 * feed) - vapour)
        return np.array([pressure, vapour]), feed - 0.5 * vent**2

    @staticmethod
    def fallback(observation: Any, stage: int) -> Any:
        return np.clip([0.35 + 0.05 * (3 - observation[0]), 0.2 + 0.1 * (observation[0] - 3)], 0, 1)


class Changeable(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Multiplies each action by `gain`, and applies it `delay` steps late."""

    def __init__(self, env: Any, gain: float = 1.0, delay: int = 0) -> None:
        super().__init__(env)
        self.gain, self.delay = gain, delay

    def reset(self, **options: Any) -> Any:
        self.on_the_way: deque[Any] = deque()
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        self.on_the_way.append(self.gain * np.asarray(action))
        is_here = len(self.on_the_way) > self.delay
        return self.env.step(self.on_the_way.popleft() if is_here else 0 * np.asarray(action))
