"""What a run saw of its environment, kept so that a report can draw maps without making one."""

from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rekwire.core import checks
from rekwire.core.arrays import Floats
from rekwire.core.errors import BadValueError
from rekwire.core.saveable import FINITE, Saveable, State, saved_array
from rekwire.core.spaces import Columns

_KEPT = 2048
_MOST_ENDINGS = 256
_MAX_WIDTH = 2048


class ObservationSample(Saveable):
    """An even sample of the observations in a run. It is for pictures: no agent reads it."""

    _state = {"width": "width", "seen": "_seen", "stride": "_stride"}

    def __init__(self) -> None:
        self.width = 0  # of the grid that a single integer observation numbers, if known
        self._seen, self._stride = 0, 1
        self._rows: list[Floats] = []
        self.endings: dict[tuple[float, ...], float] = {}  # where episodes ended, and for what pay

    @property
    def observations(self) -> Floats:
        """One row each, in the order seen; the first is a start."""
        return np.array(self._rows) if self._rows else np.zeros((0, 0))

    def add(self, observation: Any, columns: Columns) -> None:
        """Count an observation, and keep it if its turn has come."""
        if self._seen % self._stride == 0:
            if self._rows and len(self._rows[0]) != columns.size:  # from a damaged file
                self._rows, self.endings = [], {}
            try:
                self._rows.append(columns.vector(observation))
            except BadValueError:  # the agent is about to say so
                return
            if len(self._rows) >= _KEPT:
                self._rows, self._stride = self._rows[::2], 2 * self._stride
        self._seen += 1

    def end(self, before: Any, after: Any, reward: Any, columns: Columns) -> None:
        """Note the step that ended an episode, unless it stayed where it was, as in Blackjack."""
        if len(self.endings) < _MOST_ENDINGS:
            with suppress(BadValueError):  # the agent is about to say so
                if ((place := columns.vector(after)) != columns.vector(before)).any():
                    self.endings[tuple(place.tolist())] = checks.reward(reward)

    def watch(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """`env`, with its observations added here."""
        return _Watched(env, self) if isinstance(env, gymnasium.Env) else env

    def measure(self, env: Any) -> None:
        """Note the width of a grid world, where Gymnasium's own state it."""
        core = getattr(env, "unwrapped", env)
        shape = getattr(core, "shape", None)
        width = getattr(core, "ncol", shape[-1] if isinstance(shape, tuple) and shape else 0)
        self.width = width if type(width) is int and 0 < width <= _MAX_WIDTH else 0

    def state(self) -> dict[str, Any]:
        endings = [(*place, reward) for place, reward in self.endings.items()]
        return super().state() | {"rows": self.observations, "endings": np.array(endings).ravel()}

    def restore(self, state: State) -> None:
        super().restore(state)
        checks.whole("width", self.width, 0, _MAX_WIDTH)
        checks.whole("stride", self._stride)
        rows = saved_array("rows", state["rows"], float, (None, None), FINITE)
        step = 1 + len(rows) // _KEPT  # above 1 if it was saved with a larger `_KEPT`
        self._rows, self._stride = list(rows[::step]) if rows.size else [], step * self._stride
        endings = saved_array("endings", state.get("endings", np.zeros(0)), float, (None,), FINITE)
        for *place, reward in endings.reshape(-1, rows.shape[1] + 1)[:_MOST_ENDINGS].tolist():
            self.endings[tuple(place)] = reward


class _Watched(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], sample: ObservationSample) -> None:
        super().__init__(env)
        self._sample, self._columns = sample, Columns(env.observation_space)

    def observation(self, observation: Any) -> Any:
        self._sample.add(observation, self._columns)
        self._latest = observation
        return observation

    def step(self, action: Any) -> Any:
        before, result = self._latest, super().step(action)
        if result[2]:
            self._sample.end(before, result[0], result[1], self._columns)
        return result
