"""Features of a state whose expectation a factored model gives in closed form."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from rekwire.core.arrays import Floats, Ints
from rekwire.models.factored.scopes import Scope

_MAX_JOINT_FEATURES = 400
_ALL_PAIRS_UP_TO = 128  # features
_MAX_ORDER = 4


class FactoredBasis:
    """A constant, and indicators that a few variables have given values other than their first.

    Every variable has its own, and so has each part of each of `scopes`, smallest first, while
    there is room; among few variables, so has every pair. Independence makes a feature's
    expectation a product of marginals. A variable with `knots` has only those for values, and one
    between two knots is a mixture of them.
    """

    def __init__(self, scopes: Iterable[Scope], sizes: Ints, knots: dict[int, Floats]) -> None:
        sizes = np.array([len(knots[k]) if k in knots else size for k, size in enumerate(sizes)])
        faces = self.faces = max(int(sizes.max()), 2)
        self.knots = knots
        scopes, room = sorted(set(scopes)), _MAX_JOINT_FEATURES
        groups: list[Scope] = [(), *((variable,) for variable in range(len(sizes)))]
        if (sizes.sum() - len(sizes)) ** 2 <= 2 * _ALL_PAIRS_UP_TO:
            scopes += itertools.combinations(range(len(sizes)), 2)
        scopes += itertools.combinations(knots, 2)
        for order in range(2, _MAX_ORDER + 1):
            parts = (itertools.islice(itertools.combinations(s, order), 1000) for s in scopes)
            for part in dict.fromkeys(itertools.chain(*parts)):
                if (count := math.prod(sizes[variable] - 1 for variable in part)) <= room:
                    groups.append(part)
                    room -= count
        terms = [
            term
            for group in groups
            for term in itertools.product(
                *(range(v * faces + 1, v * faces + sizes[v]) for v in group)
            )
        ]
        order = max(1, *map(len, groups))
        # Indices into a flat row of marginals; the entry after the variables' holds a 1.
        self._terms = np.array([[*t, *[len(sizes) * faces] * (order - len(t))] for t in terms]).T

    def __len__(self) -> int:
        return int(self._terms.shape[1])

    def of(self, digits: Ints) -> Floats:
        """The features of each state."""
        marginals = np.eye(self.faces)[digits.clip(0, self.faces - 1)]
        for variable in self.knots:
            marginals[:, variable] = self.mixtures(variable, digits[:, variable])
        return self.expected(marginals)

    def mixtures(self, variable: int, values: Ints) -> Floats:
        """The weight of each of the variable's knots, on a last axis."""
        knots = self.knots[variable]
        places = np.interp(values, knots, np.arange(len(knots)))
        return np.asarray((1 - np.abs(places[..., None] - np.arange(self.faces))).clip(0))

    def expected(self, marginals: Floats) -> Floats:
        """The features, given probabilities whose last two axes are the variable and its value."""
        *shape, variables, faces = marginals.shape
        flat = np.ones((*shape, variables + 1, faces))
        flat[..., :-1, :] = marginals
        rows = flat.reshape(*shape, (variables + 1) * faces)
        features: Floats = rows.take(self._terms[0], axis=-1)
        for factor in self._terms[1:]:
            features *= rows.take(factor, axis=-1)
        return features
