"""Process, power and supply problems from other packages, and two small models of risk."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from control_problems import real
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


class StirredTank(gymnasium.Env[Any, Any]):
    """PC-Gym's reactor. Cooling holds a concentration at each of the `targets` for equally long."""

    observation_space, action_space = spaces.Box(-5, 5, (3,), np.float64), spaces.Box(-1, 1, (1,))
    SAMPLES = 60

    def __init__(
        self, targets: list[float], start: list[float], dead_time: int, noise: Any
    ) -> None:
        import pcgym

        def bounds(low: list[float], high: list[float]) -> dict[str, Any]:
            return {"low": np.array(low), "high": np.array(high)}

        self.dead_time, self.noise = dead_time, np.array(noise)
        self.simulator = pcgym.make_env(
            {
                "model": "cstr",
                "N": self.SAMPLES,
                "tsim": 26,
                "x0": np.array([*start, targets[0]]),
                "SP": {"Ca": np.repeat(targets, self.SAMPLES // len(targets)).tolist()},
                "r_scale": {"Ca": 1e3},
                "o_space": bounds([0.7, 300, 0.8], [1, 350, 0.9]),
                "a_space": bounds([295.0], [302.0]),
                "normalise_o": True,
                "normalise_a": True,
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.on_the_way = deque(np.zeros((self.dead_time, 1)))
        return self.np_random.normal(self.simulator.reset()[0], self.noise), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.on_the_way.append(np.array(action, float))
        state, reward = self.simulator.step(self.on_the_way.popleft())[:2]
        return self.np_random.normal(state, self.noise), float(reward), False, False, {}


class ReactorPi:
    """A PI controller for the reactors. Gains of (40, 4) suit the noisy one, and (15, 1) lag."""

    def __init__(self, gain: float, integral_gain: float) -> None:
        self.gains, self.integral = (gain, integral_gain), 0.0

    def __call__(self, observation: Any, stage: int) -> Any:
        error = 0.15 * observation[0] - 0.05 * observation[2]  # of the concentration, in mol/l
        self.integral = np.clip(self.integral * bool(stage) + self.gains[1] * error, -1, 1)
        return np.clip([self.gains[0] * error + self.integral], -1, 1)


def stepped_reactor() -> Any:
    return TimeLimit(StirredTank([0.85, 0.9, 0.87], [0.8, 330], 0, 0), 59)


def delayed_reactor() -> Any:
    return TimeLimit(StirredTank([0.87], [0.895, 322], 2, 0), 59)


def noisy_reactor() -> Any:
    return TimeLimit(StirredTank([0.87], [0.895, 322], 0, [0.02, 0.012, 0]), 59)


def motor(name: str = "Cont-CC-PermExDc-v0") -> Any:
    """A direct-current drive from gym-electric-motor, which must track a reference."""
    import gym_electric_motor

    return TimeLimit(gym_electric_motor.make(name, visualization=()), 200)


class MotorPi:
    """PI on the current, and the back EMF fed forward. (0.5, 0.1) is tuned; (0.1, 0.005) lags."""

    def __init__(self, gain: float, integral_gain: float) -> None:
        self.gains, self.integral = (gain, integral_gain), 0.0

    def __call__(self, observation: Any, stage: int) -> Any:
        readings, reference = observation
        error = reference[0] - readings[2]
        self.integral = self.integral * bool(stage) + self.gains[1] * error
        return np.clip([self.gains[0] * error + self.integral + 1.1 * readings[0]], -1, 1)


def supply_chain() -> Any:
    return gymnasium.make("gym_invmgmt:GymInvMgmt/Serial-v0", max_episode_steps=30)


class SeededWeek(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Seeds a building, which draws its week from NumPy's global generator."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            np.random.seed(seed % 2**32)  # noqa: NPY002
        return self.env.reset(seed=seed)


def battery() -> Any:
    import building_energy_storage_simulation as building

    week = building.Environment(
        building.BuildingSimulation(), max_timesteps=168, randomize_start_time_step=True
    )
    return TimeLimit(SeededWeek(week), 168)


class Harvest(gymnasium.Env[Any, Any]):
    """A stock that regrows logistically. Nearly every quota in the range wipes it out."""

    observation_space, action_space = spaces.Box(0, 2, (1,), np.float64), spaces.Box(0, 2, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.fish = np.array([0.75])
        return self.fish, {}

    def step(self, quota: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        escaped = np.maximum(self.fish - quota, 0)
        caught, growth = self.fish - escaped, self.np_random.normal(0.3 * (1 - escaped), 0.05)
        self.fish = (escaped * (1 + growth)).clip(0, 2)
        return self.fish, caught.item(), not self.fish.item(), False, {}


def fishery() -> Any:
    return TimeLimit(Harvest(), 100)


class RareRuin(gymnasium.Env[Any, Any]):
    """The bold action doubles the pay, and once in 50 tries loses 200. The observation is idle."""

    observation_space, action_space = real(1), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.weather = self.np_random.uniform(-1, 1, 1)
        return self.weather, {}

    def step(self, bold: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.weather = self.np_random.normal(0.8 * self.weather, 0.2).clip(-2, 2)
        ruined = bool(bold and self.np_random.random() < 1 / 50)
        return self.weather, -200.0 if ruined else (0.5, 1.0)[bold], ruined, False, {}


def gamble() -> Any:
    return TimeLimit(RareRuin(), 30)
