"""How planners and bounds read a model's predictions.

While `exploring`, a model passes wherever it does not know. Otherwise it also predicts from data
that is too thin for that, and passes only where it has nothing to go on.
"""

from typing import NamedTuple, Protocol, runtime_checkable

from rekwire.bounds.model_error import Margins, Premises
from rekwire.core.arrays import Bools, Floats
from rekwire.models.sparse_mdp import SparseMdp

MAX_HYBRID_ENTRIES = 2**22


class Expectations(NamedTuple):
    """One step ahead from some states, by state and action."""

    rewards: Floats
    successors: Floats  # [state, action, feature]: expected features of what follows
    known: Bools  # False for a pass


class Projection(NamedTuple):
    """The next state's expected value is `anchors.successors @ projector @ anchors' values`."""

    anchors: Expectations  # from the states at which values are computed
    allowed: Bools
    projector: Floats  # [feature, anchor]


class View(Protocol):
    """A model's predictions at one time."""

    reward_ends: tuple[float, float]  # the lowest and highest reward to reckon with

    def coverage(self, state: Floats, stage: int) -> Floats:
        """For each action, the data at hand as a share of what makes it known."""

    def node(self, state: Floats, stage: int) -> int:
        """The number of `state` in a table or in margins, or -1."""


@runtime_checkable
class TableView(View, Protocol):
    """What `Exact` reads."""

    def table(self, exploring: bool) -> SparseMdp:
        """The predictions as a table, in which a pass is a pair that was never set."""


@runtime_checkable
class LinearView(View, Protocol):
    """What `Projected` reads."""

    def expectations(self, states: Floats, exploring: bool) -> Expectations:
        """One step ahead from `states`."""

    def projection(self, exploring: bool) -> Projection:
        """How values at a few states give values everywhere."""


@runtime_checkable
class HybridView(TableView, LinearView, Protocol):
    """What `Hybrid` reads: both, of which the table may be too large to make."""

    table_always_fits: bool

    def table_size(self) -> float:
        """A bound on the non-zero probabilities of `table`."""


class BoundedView(View, Protocol):
    """What bounds read."""

    def margins(self, premises: Premises) -> Margins:
        """Bounds on the predictions' errors, or an error that says why there are none."""
