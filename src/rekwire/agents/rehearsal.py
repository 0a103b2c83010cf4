"""A run on a toy problem, so that a finite agent's code is compiled before its first action."""

import functools
from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from rekwire.core.task import Task


@functools.cache
def rehearse(make: Callable[..., Any], has_range: bool, has_limits: bool) -> None:
    """Train an agent that `make` builds with options of these kinds, and play its policy."""
    task = Task(spaces.Discrete(5), spaces.Discrete(2), 8)
    options = {"reward_range": (0, 4) if has_range else None, "seed": 0, "realtime": False}
    agent = make(task, limits=(0, 3) if has_limits else None, **options)
    for episode in range(6):
        state = 0
        for stage in range(8):
            # Random at last, since that is planned in another way.
            state = max(min(state + 2 * agent.act(state) - 1 - (episode * stage > 20), 3), 0)
            agent.observe(state, float(state), False, False)
    agent.policy()(0)
