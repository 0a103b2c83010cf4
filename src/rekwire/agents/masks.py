"""Which actions are allowed where."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rekwire.core.arrays import Bools, Floats
from rekwire.core.errors import BadValueError
from rekwire.core.saveable import Saveable, State, saved_array
from rekwire.core.task import Task

Info = Mapping[str, Any]
MaskFunction = Callable[[Any, Info], Any]


class Masks(Saveable):
    """Reads action masks, and remembers the last one seen in each state."""

    def __init__(self, env: Task, function: MaskFunction | None) -> None:
        if function is not None:
            try:
                inspect.signature(function).bind(None, None)
            except TypeError:
                raise BadValueError(
                    "action_mask must be a function of (observation, info)."
                ) from None
        self.task, self.function = env, function
        self.everything: Bools = np.ones(env.actions.count, np.bool_)
        self.nothing = ~self.everything
        self.in_use = function is not None  # or a mask has been seen
        self._seen: dict[bytes, Bools] = {}
        self._checked_before: dict[tuple[Any, ...], Bools] = {}

    def find(self, observation: Any, state: Floats, info: Info | None) -> Bools:
        """The mask that `info` gives, or else the one last seen in `state`."""
        if self.function is None:
            if info and (given := info.get("action_mask")) is not None:
                return self._checked(given)
            return self.recall(state)
        if info:
            return self._checked(self.function(observation, info))
        try:
            return self._checked(self.function(observation, {}))
        except KeyError:  # the function needs an info that the caller does not have
            return self.recall(state)

    def recall(self, state: Floats) -> Bools:
        """The mask last seen in `state`; with none, every action."""
        return self._seen.get(state.tobytes(), self.everything) if self._seen else self.everything

    def remember(self, state: Floats, mask: Bools) -> None:
        """Keep `mask` for queries that come without an info."""
        if mask is not self.everything:
            self._seen[state.tobytes()] = mask
            self.in_use = True

    def _checked(self, given: Any) -> Bools:
        try:
            array = np.asarray(given)
        except ValueError:  # ragged
            array = np.zeros(0)
        key, count = (array.dtype, array.shape, array.tobytes()), len(self.everything)
        if (mask := self._checked_before.get(key)) is not None:
            return mask
        if array.shape != (count,) or not set(array.tolist()) <= {0, 1}:
            raise BadValueError(
                f"The action mask is {given!r}; it must hold True or False (or 1 or 0) for each "
                f"of the {count} actions."
            )
        mask = array.astype(np.bool_) if array.any() else self.nothing
        if len(self._checked_before) < 1024 and not array.dtype.hasobject:
            self._checked_before[key] = mask
        return mask

    def state(self) -> dict[str, Any]:
        states = np.frombuffer(b"".join(self._seen)).reshape(-1, self.task.observations.size)
        masks = np.array(list(self._seen.values()), np.bool_).reshape(-1, len(self.everything))
        return {"states": states, "masks": masks}

    def restore(self, state: State) -> None:
        states = saved_array("states", state["states"], float, (None, self.task.observations.size))
        masks = saved_array("masks", state["masks"], bool, (len(states), len(self.everything)))
        if not masks.any(axis=1).all():
            raise BadValueError("A saved action mask allows no action.")
        self.in_use |= len(states) > 0
        self._seen = {row.tobytes(): mask for row, mask in zip(states, masks, strict=True)}
