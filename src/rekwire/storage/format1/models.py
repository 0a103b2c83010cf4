"""What KWIK-Rmax's models and planners saved in format 1."""

import copy
from typing import Any

import numpy as np

from rekwire.agents.kwik_rmax import KwikRmax
from rekwire.core.arrays import Floats
from rekwire.core.state_index import ENDED, StateIndex
from rekwire.models.predictor import Structured

Tree = dict[str, Any]
_ADDED = "structure", "logged", "folds"  # keys that `restore` can do without


def upgrade(agent: KwikRmax, old: Tree, data: Tree) -> tuple[Tree, Tree]:
    """Complete `data`, which has what all agents share, and give the cache beside it."""
    model, fresh = old["model"], agent.cache()
    if isinstance(agent.model, Structured):
        # Format 1 did not say whether a mask that allows everything was seen, or only guessed.
        has_masks = agent._masks.in_use or len(old["masks"]["states"]) > 0
        log = model.get("experience") or model["seen"]
        model |= _indexed(log, not has_masks and old["episodes"] > 0)
        sizes = len(model["steps"]["rows"]), len(model["index"]["states"]["rows"])
        model["fitted"] = [*sizes, model.get("patience", 0)]
    if agent.model.simulates:
        data["model"] = _continuous(agent, model["rows"]["rows"])
        return data, {}
    data["model"] = {key: model[key] for key in data["model"] if key not in _ADDED}
    # Tables and Frontier's plans are made anew. Counters are kept.
    if "tally" in model:
        return data, {}
    kept = fresh["model"].keys() - data["model"].keys()
    cache: Tree = {"model": {key: model[key] for key in kept} if kept <= model.keys() else {}}
    cache["planner"] = [{}, old["planner"]]
    return data, cache | {key: fresh[key] for key in ("tested_at", "class")}


def _continuous(agent: KwikRmax, rows: Floats) -> Tree:
    """A row had the observation, action, next observation, reward, and flags for end and start."""
    columns, by_stage = agent.task.observations.size, not agent.objective.stationary
    width = columns + by_stage
    before, actions, after, flags = np.split(rows, [width, -3 - width, -3], axis=1)
    rewards, ended, first = flags.T
    stages = before[:, -1].copy() if by_stage else first - 1
    for row in range(1, 0 if by_stage else len(rows)):  # a stage is known along an unbroken episode
        if stages[row] < 0 <= stages[row - 1] and (before[row] == after[row - 1]).all():
            stages[row] = stages[row - 1] + 1
    steps = np.column_stack(
        [stages, ended, rewards, before[:, :columns], actions, after[:, :columns]]
    )
    model: Any = agent.model
    if hasattr(model, "teach"):  # the features of labels have changed, so the ridges learn anew
        for step in zip(before, actions, after, strict=True):
            model.teach(*step)
    return copy.deepcopy(agent.model.state()) | {"steps": {"rows": steps}}


def _indexed(log: Tree, seen: bool) -> Tree:
    """A node for each state, where `log` has one for each state and mask."""
    states, masks, starts, moves, rewards = (
        log[key]["rows"] for key in ("states", "masks", "starts", "moves", "rewards")
    )
    index = StateIndex(states.shape[1], masks.shape[1])
    entered = [index.enter(*row, seen) for row in zip(states, masks, strict=True)]
    nodes, (before, actions, after) = np.array([*entered, ENDED]), moves.T
    index.sure.array[nodes[before], actions] = True
    index.starts.restore({"rows": nodes[starts]})
    ones = np.ones(len(moves))
    rows = [ones, actions, rewards, 0 * ones, after == ENDED, nodes[before], nodes[after]]
    return {"index": index.state(), "steps": {"rows": np.column_stack(rows)}}
