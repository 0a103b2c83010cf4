"""Tile coding."""

from typing import Any, NamedTuple

from rekwire.core import checks, jit
from rekwire.core.arrays import Floats
from rekwire.features.base import MAX_FEATURES
from rekwire.features.scaled import ScaledMap


@jit.part
class _Tilings(NamedTuple):
    tiles: int
    tilings: int

    def evaluate(self, point: Floats, out: Floats) -> None:
        for k in range(len(out)):
            out[k] = 0.0
        span = self.tiles - 1 + 1 / self.tilings  # leaves room for the largest shift
        for tiling in range(self.tilings):
            cell = tiling
            for column in range(len(point)):
                # Odd multiples keep the tilings from lining up along the diagonal.
                shift = tiling * (2 * column + 1) % self.tilings / self.tilings
                cell = cell * self.tiles + min(int(point[column] * span + shift), self.tiles - 1)
            out[cell] = self.tilings**-0.5


class Tiles(ScaledMap):
    """For each action, `tilings` shifted grids with `tiles` cells along each column.

    Every vector has length 1. One tiling is plain state aggregation.
    """

    def __init__(
        self,
        env: Any,
        tiles: int = 6,
        tilings: int = 4,
        *,
        bounds: Any = None,
        staged: bool = False,
    ) -> None:
        super().__init__(env, bounds, staged)
        self.tiles = checks.whole("tiles", tiles, 1, MAX_FEATURES)
        self.tilings = checks.whole("tilings", tilings, 1, MAX_FEATURES)
        self._reserve(self.tilings * self._power(self.tiles), "Use fewer tiles or tilings.")
        self._use(_Tilings(self.tiles, self.tilings))
