"""A table's columns as the linear fit and the trees take them."""

from typing import NamedTuple

import numpy as np

from rekwire.core.arrays import Bools, Floats, Ints
from rekwire.regression.scoring import settings
from rekwire.regression.scoring.trees import Bytes
from rekwire.regression.stream.factors import line_limits


class Inputs(NamedTuple):
    """Rows, each a column of these arrays."""

    lines: Floats  # of mean 0 and variance 1: each number, its rank, and whether it is missing
    bins: Bytes  # each number's rank, or 0 if it is missing
    levels: Ints  # each category's place in `Design.codes`


class Design:
    """The scales, ranks and categories of a table that has a row for each column.

    Columns that are `straight` get no ranks, so they serve only as straight lines.
    """

    def __init__(self, table: Floats, is_category: Bools, straight: Bools) -> None:
        self.numbers, self.categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)
        self._edges: list[Floats] = []
        self._limits = np.zeros((2, len(self.numbers), 1))
        for i, column in enumerate(np.sort(table[self.numbers], axis=1)):
            values = column[~np.isnan(column)]
            distinct = np.unique(values[: 0 if straight[self.numbers[i]] else None])
            if len(distinct) > 254:
                distinct = np.unique(values[np.linspace(0, len(values) - 1, 254).astype(int)])
            self._edges.append(0.5 * (distinct[1:] + distinct[:-1]))
            self._limits[:, i, 0] = line_limits(values) if len(values) > 3 else 0.0
        # A category of one row teaches nothing, and shares the last place with unseen ones.
        codes, first, counts = np.unique(self._codes(table), return_index=True, return_counts=True)
        self.codes = np.append(codes[counts > 1], np.inf)
        self.counts = np.append(counts[counts > 1], 0)
        self.owners = first[counts > 1] // table.shape[1]
        raw = self._raw(table)[0]
        present = np.maximum((~np.isnan(raw)).sum(axis=1, keepdims=True), 1)
        centres = np.nansum(raw, axis=1, keepdims=True) / present
        spreads = np.sqrt(np.nansum((raw - centres) ** 2, axis=1, keepdims=True) / present)
        if len(self.numbers) > settings.MAX_RANKS:
            spreads[len(self.numbers) : 2 * len(self.numbers)] = 0.0
        self._varied = np.flatnonzero(spreads > 1e-13 * np.abs(centres) + 1e-100)
        self._centres, self._gains = centres[self._varied], 1.0 / spreads[self._varied]
        self.sources = np.tile(self.numbers, 3)[self._varied]  # the column of each line

    def inputs(self, table: Floats) -> Inputs:
        """Return these rows in both forms."""
        raw, bins = self._raw(table)
        lines = (raw[self._varied] - self._centres) * self._gains
        lines[np.isnan(lines)] = 0.0
        return Inputs(lines, bins, self.levels(table))

    def levels(self, table: Floats) -> Ints:
        """Return the place of each category of these rows."""
        codes = self._codes(table)
        places = self.codes.searchsorted(codes)
        return np.where(self.codes[places] == codes, places, len(self.codes) - 1)

    def _codes(self, table: Floats) -> Floats:
        """Return the categories' codes. Being missing is a category of each column too."""
        codes = table[self.categories]
        return np.where(np.isnan(codes), -np.arange(len(codes))[:, None], codes)

    def _raw(self, table: Floats) -> tuple[Floats, Bytes]:
        values = table[self.numbers]
        bins, missing = np.empty(values.shape, np.uint8), np.isnan(values)
        for i, edges in enumerate(self._edges):
            bins[i] = edges.searchsorted(values[i])
        bins += 1
        bins[missing] = 0
        lines = np.minimum(np.maximum(values, self._limits[0]), self._limits[1])
        return np.concatenate([lines, np.where(missing, np.nan, bins), missing]), bins
