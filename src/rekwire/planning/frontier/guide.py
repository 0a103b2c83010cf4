"""Planning in the default model's structure, while that predicts better than its table."""

from typing import TYPE_CHECKING

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.models.finite.tally import Tally
from rekwire.planning.frontier import settings
from rekwire.planning.projected import Hybrid

if TYPE_CHECKING:
    from rekwire.models.factored.challenger import Challenger


class Guide(Hybrid):
    """`Hybrid`, but it leaves to the table's planner the steps that it would waste."""

    model: "Challenger"

    def lead(
        self, tally: Tally, state: Floats, stage: int, mask: Bools, exploit: bool
    ) -> int | None:
        """The action to explore with, or None."""
        # Structure cannot foresee a result that is unlike all so far. So once it has nothing left
        # to learn the table tries every pair, as long as that looks feasible.
        is_idle = self.model.quiet > max(settings.IDLE_STEPS, settings.IDLE_SHARE * tally.steps)
        if is_idle and not exploit and tally.masks.array.size < settings.FEASIBLE * tally.steps:
            return None
        if self.model.waits:  # after a load; a plan that is solved in part breaks ties otherwise
            self.solve(state)
        untried = tally.visits(state, stage) == 0  # the fit may be older than a try
        for _ in range(2):
            new = (self.model.steering().coverage(state, stage) == 0) & mask
            if not new.any():
                return self.explore(state, stage, mask)
            if (new & untried).any():
                return self._choose(np.zeros(len(mask)), new & untried)
            self.model.hurry()
        return None

    def solve(self, state: Floats) -> None:
        """Make all of the plan that `lead` follows, without choosing."""
        self._plan(self.model.steering(), True).action_values(state, 0)

    def policy(self, tally: Tally) -> Ints:
        return self.recommended().policy(tally.states.array, tally.masks.array)
