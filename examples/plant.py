"""Learn to hold a tank's level in a few trials, on a plant that is no Gymnasium environment.

The agent starts from the log of the controller in use, is saved between trials, keeps the first
tank from spilling, and hands control back to that controller wherever it does not know.
"""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gymnasium import spaces

import rekwire

STEPS = 80
TARGET_MM, OVERFLOW_MM = 1500, 4000


class Plant:
    """Two tanks in a row. A pump (0 to 100%) fills the first; the second's level matters."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.levels = self.rng.uniform(200, 800, 2)

    def pump(self, percent: float) -> tuple[np.ndarray, float, bool]:
        """Run for one period. Gives the levels, the reward and whether the first tank spilled."""
        first, second = self.levels
        across = math.copysign(5 * math.sqrt(abs(first - second)), first - second)
        flows = np.array([5 * percent - across, across - 3 * math.sqrt(second)])
        self.levels = np.maximum(self.levels + flows + self.rng.normal(0, 5, 2), 0)
        spilled = bool(self.levels[0] > OVERFLOW_MM)
        return self.levels, -abs(self.levels[1] - TARGET_MM) / 1000 - 100 * spilled, spilled


def existing_controller(levels: np.ndarray, stage: int = 0) -> np.ndarray:
    return np.array([60.0 if levels[1] < TARGET_MM else 0.0])


def run(controller: Callable[[np.ndarray, int], np.ndarray], seed: int) -> list[tuple]:
    """One trial's log, as (observation, action, reward, next observation, terminated) rows."""
    plant, log = Plant(seed), []
    for stage in range(STEPS):
        levels = plant.levels
        action = controller(levels, stage)
        following, reward, spilled = plant.pump(action[0])
        log.append((levels, action, reward, following, spilled))
        if spilled:
            break
    return log


def learning_trial(path: Path, seed: int) -> float:
    """Each trial could be a separate run of the program, days apart."""
    agent, plant, total = rekwire.load(path, fallback=existing_controller), Plant(seed), 0.0
    for stage in range(STEPS):
        levels, reward, spilled = plant.pump(agent.act(plant.levels)[0])
        agent.observe(levels, reward, terminated=spilled, truncated=stage + 1 == STEPS)
        total += reward
        if spilled:
            break
    rekwire.save(agent, path)
    return total


def main() -> None:
    task = rekwire.Task(spaces.Box(0, np.inf, (2,), np.float64), spaces.Box(0, 100, (1,)), STEPS)
    limits = [-np.inf, -np.inf], [OVERFLOW_MM, np.inf]
    agent = rekwire.auto_agent(task, seed=0, limits=limits, fallback=existing_controller)
    agent.learn_from(run(existing_controller, seed=0))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tanks.rekwire")
        rekwire.save(agent, path)
        for trial in range(1, 5):
            print(f"trial {trial}: return {learning_trial(path, trial):.1f}")
        policy = rekwire.load(path, fallback=existing_controller).policy()

    def learned(levels: np.ndarray, stage: int) -> np.ndarray:
        if stage == 0:
            policy.reset()
        return policy(levels)

    for name, controller in (("existing controller", existing_controller), ("learned", learned)):
        returns = [sum(row[2] for row in run(controller, seed)) for seed in range(100, 110)]
        print(f"{name}: mean return {np.mean(returns):.1f}")


if __name__ == "__main__":
    main()
