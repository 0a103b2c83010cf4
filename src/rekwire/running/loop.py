"""The one episode loop. It runs interpreted, or compiled together with its agent and world."""

from typing import Any

from rekwire.core.arrays import Bools, Floats, Ints


def play(
    pilot: Any,
    world: Any,
    seeds: Ints,
    limit: int,
    returns: Floats,
    lengths: Ints,
    endings: Bools,
    unknown_steps: Ints,
) -> None:
    """Play one episode of at most `limit` steps for each seed, and fill in the four arrays."""
    for episode in range(len(seeds)):
        world.reset(seeds[episode])
        stage, unknown, total = 0, 0, 0.0
        terminated = last = False
        while not last:
            action, known = pilot.act(world, stage)
            reward, terminated, truncated = world.step(action)
            last = terminated or truncated or stage + 1 == limit
            pilot.learn(world, stage, action, reward, terminated, last)
            stage += 1
            total += reward
            unknown += 0 if known else 1
        returns[episode], endings[episode], unknown_steps[episode] = total, terminated, unknown
        lengths[episode] = stage  # written last: a length marks a finished episode
