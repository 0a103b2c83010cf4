"""A factored fit in plain sentences."""

from collections.abc import Sequence

import numpy as np

from rekwire.models.factored import settings
from rekwire.models.factored.changes import Shift
from rekwire.models.factored.fit import FactoredFit
from rekwire.models.factored.laws import Law
from rekwire.models.factored.own_results import NEGLIGIBLE


def describe(fit: FactoredFit, given: Sequence[str] | None) -> list[str]:
    """One for each variable, one for the ending if there is any, and one for the reward."""
    names = [*(given or (f"x{k}" for k in range(len(fit.sizes)))), "the action"]
    *laws, ending = fit.laws.laws
    lines = [_variable(fit, variable, law, names) for variable, law in enumerate(laws)]
    if fit.laws.odds[fit.laws.cells.offsets[-1] :, :, 1].any():
        lines.append(f"The ending depends on {_causes(ending, names) or 'chance alone'}.")
    drivers = _listed([names[column] for column in _reward_columns(fit)])
    return [*lines, f"The reward depends on {drivers or 'nothing that was found'}."]


def _reward_columns(fit: FactoredFit) -> list[int]:
    """Those whose shuffling moves the fitted reward by more than noise. The last is the action."""
    own, rng, found = fit.own, np.random.default_rng(0), list[int]()
    inputs, steps = np.column_stack([fit.digits[own.nodes], own.actions]), own.visits.sum()
    rewards = fit.rewards.predict(inputs[:, :-1], inputs[:, -1])
    error = own.scatter.sum() + own.visits @ (own.rewards - rewards) ** 2
    for column, size in enumerate([*fit.sizes, fit.actions] if steps else []):
        mixed = inputs.copy()
        rng.shuffle(mixed[:, column])
        moved = own.visits @ (fit.rewards.predict(mixed[:, :-1], mixed[:, -1]) - rewards) ** 2
        price = min(size, settings.WIDE) * np.log(steps) * error / steps
        found += [column] * bool(moved / 2 > price + NEGLIGIBLE * steps * own.rewards.var())
    return found


def _variable(fit: FactoredFit, variable: int, law: Law, names: list[str]) -> str:
    name, causes = names[variable], _causes(law, names)
    if law.shift is None:
        is_fixed = fit.sizes[variable] == 1
        return f"{name} " + ("never changes." if is_fixed else f"depends on {causes or 'chance'}.")
    first, *others = dict.fromkeys(_sum(law.shift, a, names) for a in range(fit.actions))
    total = f"{' or '.join([first, *others])}{', by action' * bool(others)}"
    if len(law.faces) == 1 and total == name:
        return f"{name} " + (f"changes by {law.faces[0]}." if law.faces[0] else "never changes.")
    if len(law.faces) == 1:
        return f"{name} follows {total}."
    change = f"an amount that depends on {causes}" if causes else "a random amount"
    if total == name:
        return f"{name} changes by {change}."
    return f"{name} becomes {total}, plus {change}."


def _sum(shift: Shift, action: int, names: list[str]) -> str:
    weights, slopes = shift.weights[action].tolist(), set(np.diff(shift.offsets).tolist())
    terms = zip([*weights, min(slopes) if len(slopes) == 1 else 0], names, strict=True)
    parts = [
        f"{'+' if weight > 0 else '-'} {f'{abs(weight)} × ' * (abs(weight) > 1)}{name}"
        for weight, name in sorted(terms, key=lambda term: term[0] < 0)
        if weight
    ]
    parts += ["+ the action's effect"] * (len(slopes) > 1)
    return " ".join(parts).removeprefix("+ ") or "a constant"


def _causes(law: Law, names: list[str]) -> str:
    return _listed([names[column] for column in law.causes] + names[-1:] * bool(law.special.any()))


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
