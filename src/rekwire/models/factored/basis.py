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


class Basis:
    """A constant, and indicators that a few variables have given values other than their first.

    Every variable has its own, and so has each part of each of `scopes`, smallest first, while
    there is room; among few variables, so has every pair. Independence makes a feature's
    expectation a product of marginals.
    """

    def __init__(self, scopes: Iterable[Scope], sizes: Ints, faces: int) -> None:
        self.faces = faces
        scopes, room = sorted(set(scopes)), _MAX_JOINT_FEATURES
        groups: list[Scope] = [(), *((variable,) for variable in range(len(sizes)))]
        if (sizes.sum() - len(sizes)) ** 2 <= 2 * _ALL_PAIRS_UP_TO:
            scopes += itertools.combinations(range(len(sizes)), 2)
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
        return self.expected(np.eye(self.faces)[digits][:, :, None])[:, 0]

    def expected(self, marginals: Floats) -> Floats:
        """By state, action and feature, given probabilities by state, variable, action and face."""
        states, variables, actions, faces = marginals.shape
        flat = np.ones((states, actions, variables + 1, faces))
        flat[:, :, :-1] = marginals.transpose(0, 2, 1, 3)
        rows = flat.reshape(states, actions, (variables + 1) * faces)
        features: Floats = rows.take(self._terms[0], axis=2)
        for factor in self._terms[1:]:
            features *= rows.take(factor, axis=2)
        return features
