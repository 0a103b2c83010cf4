"""The table of complexities of Szita and Szepesvári (2011), with measured passes."""

from typing import Any, NamedTuple

from rekwire.experiments.auditing.verdict import audit


class Row(NamedTuple):
    """A cell of the table. Passes are against the adversary that forced the most."""

    hypotheses: str
    setting: str
    learner: str
    accuracy: str
    slides_bound: str
    pass_bound: float
    mean_passes: float
    max_passes: int


TABLE_HEADER = (
    *("hypotheses", "setting", "learner", "accuracy"),
    *("published bound", "proven limit", "mean passes", "most passes"),
)

_FINITE, _FINITE_NOISY = "finite, deterministic", "finite, noisy"
_LINEAR, _LINEAR_NOISY = "linear, deterministic", "linear, noisy"
_BAGS, _GRID = "O(N²/ε² log(N/δ))", "O(ε^-(2d+2) log(1/(δεᵈ)))"
_CELLS: list[tuple[str, str, str, str, dict[str, Any]]] = [
    (_FINITE, "enumeration", "0", "N - 1", {}),
    (_FINITE, "agnostic-finite", "2D", "N - 1", {}),
    (_FINITE_NOISY, "agnostic-finite-noisy", "ε", "O(N/ε² log(N/δ))", {"distance": 0}),
    (_FINITE_NOISY, "agnostic-finite-bags", "2D + ε", _BAGS, {}),
    (_FINITE_NOISY, "agnostic-finite-noisy", "2D + ε", _BAGS, {}),
    (_LINEAR, "span", "0", "d + 1", {}),
    (_LINEAR, "agnostic-linear", "2D + ε", "O(d!(1/ε + 1)ᵈ)", {}),
    (_LINEAR, "agnostic-linear", "2D + ε", "Ω(2ᵈ)", {"size": 7, "epsilon": 0.01}),
    (_LINEAR, "agnostic-linear", "2D", "∞", {"size": 2, "epsilon": 0}),
    (_LINEAR, "agnostic-ellipsoid", "(2√d + 1)D + ε", "none", {"size": 7}),
    (_LINEAR_NOISY, "strehl-littman", "ε", "O(d³/ε⁴ log(1/(δε)))", {}),
    (_LINEAR_NOISY, "ridge", "ε", "O(d³/ε⁴ log(1/(δε)))", {}),
    (_LINEAR_NOISY, "agnostic-linear-bags", "2D + ε", _GRID, {}),
    (_LINEAR_NOISY, "agnostic-linear-noisy", "2D + ε", _GRID, {"epsilon": 0.3}),
    (_LINEAR_NOISY, "agnostic-ridge", "Õ(√d)D + ε", "none", {}),
    ("finite, distributions", "agnostic-distribution", "2D + ε", "open problem", {}),
]


def complexity_table(runs: int = 20, seed: int = 0) -> list[Row]:
    """Audit a learner for each cell, and set its passes beside the published bound."""
    rows = []
    for hypotheses, learner, accuracy, published, options in _CELLS:
        result = audit(learner, runs=runs, seed=seed, queries=10**6, **options)
        used = result.settings
        size = f"{'d' if hypotheses.startswith('linear') else 'N'} = {used.size}"
        numbers = {"D": used.distance, "ε": used.epsilon, "σ": used.noise, "δ": result.delta}
        setting = ", ".join([size, *(f"{key} = {n:g}" for key, n in numbers.items() if n)])
        worst = max(result.matches, key=lambda match: match.mean_passes)
        measured = worst.pass_bound, worst.mean_passes, worst.max_passes
        rows.append(Row(hypotheses, setting, learner, accuracy, published, *measured))
    return rows
