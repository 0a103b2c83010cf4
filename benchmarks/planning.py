"""The sparse solver against QuantEcon's DiscreteDP, at the same guaranteed accuracy."""

import time

import numpy as np
import scipy.sparse
from harness import arguments, cpu_seconds, table
from quantecon.markov import DiscreteDP

from rekwire.planning import Solver, SparseMdp

ACTIONS, SUCCESSORS, DISCOUNT, EPSILON = 4, 5, 0.99, 1e-6


def anywhere(rng, states, owners):
    """Successors all over the space: the chain mixes fast, and any change reaches every state."""
    return rng.integers(states, size=(len(owners), SUCCESSORS))


def nearby(rng, states, owners):
    """Successors within two cells on a torus: the chain mixes slowly."""
    side = round(states**0.5)
    across, down = rng.integers(-2, 3, (2, len(owners), SUCCESSORS))
    return (owners[:, None] + across + side * down) % states


def problem(layout, states, rng):
    pairs = states * ACTIONS
    successors = layout(rng, states, np.arange(pairs) // ACTIONS)
    parts = (
        rng.dirichlet(np.ones(SUCCESSORS), pairs).ravel(),
        successors.ravel().astype(np.int32),
        np.arange(pairs + 1, dtype=np.int32) * SUCCESSORS,
    )
    return rng.random((states, ACTIONS)), scipy.sparse.csr_matrix(parts, shape=(pairs, states))


def peer(rewards, matrix):
    pairs = np.arange(rewards.size)
    return DiscreteDP(rewards.ravel(), matrix, DISCOUNT, pairs // ACTIONS, pairs % ACTIONS)


def peer_solve(ddp, k=20, epsilon=EPSILON):
    return ddp.solve("modified_policy_iteration", epsilon=epsilon, k=k, max_iter=10**5).v


def solved(mdp):
    solver = Solver(mdp, DISCOUNT, epsilon=EPSILON)
    solver.values()
    return solver


def cold(layout, states, repeats):
    rewards, matrix = problem(layout, states, np.random.default_rng(0))
    ddp, mdp = peer(rewards, matrix), SparseMdp.from_arrays(rewards, matrix)
    error = np.abs(solved(mdp).values() - peer_solve(ddp, 100, EPSILON / 1000)).max()
    theirs = {k: cpu_seconds(lambda k=k: peer_solve(ddp, k), repeats) for k in (5, 10, 20, 100)}
    ours, k = cpu_seconds(lambda: solved(mdp), repeats), min(theirs, key=theirs.get)
    ratios = f"{theirs[20] / ours:.1f}×", f"{theirs[k] / ours:.1f}× (k = {k})"
    return layout.__name__, f"{states:,}", 1e3 * ours, 1e3 * theirs[20], *ratios, f"{error:.0e}"


def warm(layout, states, trials):
    """Replace a random pair's reward and successors with new draws, then replan."""
    rng = np.random.default_rng(1)
    mdp = SparseMdp.from_arrays(*problem(layout, states, rng))
    afresh, solver, times = cpu_seconds(lambda: solved(mdp), 3), solved(mdp), []
    for _ in range(trials + 1):
        state, action = rng.integers(states), rng.integers(ACTIONS)
        row = layout(rng, states, np.array([state]))[0], rng.dirichlet(np.ones(SUCCESSORS))
        started = time.process_time()
        mdp.set(state, action, rng.random(), *row)
        solver.values()
        times.append(time.process_time() - started)
    error = np.abs(solver.values() - solved(mdp).values()).max()
    first, *later = times
    ratios = (f"{afresh / summary(later):.1f}×" for summary in (np.mean, np.median, np.max))
    return (
        layout.__name__,
        f"{states:,}",
        1e3 * np.mean(later),
        *ratios,
        1e3 * first,
        f"{error:.0e}",
    )


def main():
    options = arguments(__doc__, ["cold", "warm"])
    sizes = [10_000] if options.quick else [10_000, 100_000]
    cases = [(layout, states) for layout in (anywhere, nearby) for states in sizes]
    warm(anywhere, 100, 10)  # compiles
    if "cold" in options.parts:
        header = "successors", "states", "ms", "QuantEcon ms", "speed-up", "against its best k"
        rows = (cold(*case, 5 if case[0] is anywhere else 1) for case in cases)
        table("Planning from nothing", [*header, "error"], rows)
    if "warm" in options.parts:
        header = "successors", "states", "mean ms", "cheaper by, mean", "median", "worst"
        rows = (warm(*case, 20 if options.quick else 100) for case in cases)
        table("Replanning after one pair changes", [*header, "first ms", "error"], rows)


if __name__ == "__main__":
    main()
