"""What a run of episodes gives back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """One entry an episode, in each array."""

    returns: Floats  # the plain sum of rewards, whatever the agent's discount
    lengths: Ints
    terminated: Bools  # False if a time limit cut the episode
    unknown_steps: Ints  # steps whose result the agent could not predict

    @classmethod
    def blank(cls, episodes: int) -> Self:
        """A history of zeros."""
        return cls(*(np.zeros(episodes, dtype) for dtype in (float, np.int64, bool, np.int64)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The episodes of `parts`, one after another."""
        parts = [cls.blank(0), *parts]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.returns)

    def __getitem__(self, episodes: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[episodes] for field in fields(self)))

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean()) if len(self) else math.nan

    @property
    def stderr(self) -> float:
        """The standard error of `mean`; NaN with fewer than two episodes."""
        return float(self.returns.std(ddof=1) / len(self) ** 0.5) if len(self) > 1 else math.nan

    @property
    def cut(self) -> int:
        """How many episodes a time limit ended."""
        return int(np.count_nonzero(~self.terminated))

    def __repr__(self) -> str:
        return (
            f"History({len(self):,} episodes, mean return {self.mean:.4g} ± {self.stderr:.2g}, "
            f"{self.cut:,} cut by the time limit)"
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The agent keeps what it learned; `history` has the episodes."""

    def __init__(self, history: History) -> None:
        super().__init__(f"Stopped after {len(history):,} episodes.")
        self.history = history
