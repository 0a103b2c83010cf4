"""Everything that an agent observes passes through here: into the evidence, and past the tests."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rekwire.bounds import monitor
from rekwire.bounds.counts import CountBounds
from rekwire.bounds.evidence import Evidence
from rekwire.bounds.lengths import EpisodeLengths
from rekwire.bounds.repeats import Repeats
from rekwire.core.arrays import Bools, Floats
from rekwire.core.objective import Objective
from rekwire.core.saveable import Saveable, State, saved_array
from rekwire.core.task import Task
from rekwire.core.transition import Loss, Transition, no_mask
from rekwire.stats.outcomes import LOST

_CAUSES = {
    monitor.TIME: "have changed over time.",
    monitor.BY_STAGE: "depend on the stage. Pass stationary=False, or observe what they follow.",
    monitor.HISTORY: "depend on the earlier steps, so the observations are not Markov.",
}


class Alarm(NamedTuple):
    """An action whose results in one state are not independent draws from one law."""

    state: Floats
    action: int
    cause: int


class Assumptions(Saveable):
    """Watches what promises rest on, and sets `objective.refuted` when the data contradicts it."""

    _state = {
        "lengths": "lengths",
        "evidence": "evidence",
        "repeats": "_repeats",
        "timed_endings": "_timed_endings",
    }

    def __init__(self, env: Task, objective: Objective) -> None:
        self.task, self.objective = env, objective
        self.lengths = EpisodeLengths()
        self.evidence: Evidence | None = None
        # One number stands for many free actions, whose results rightly differ.
        checkable = objective.deterministic and not env.actions.free.any()
        self._repeats = Repeats(env, objective) if checkable else None
        self._uncounted = False  # there are promises, but no counts to fall back on
        self._timed_endings = 0  # episodes terminated at the horizon; -1 once one was not
        self._rewards: list[float] = []  # of the episode under way, if its return has a range
        self._bounds: CountBounds | None = None
        self.active = bool(objective.reward_range or objective.return_range or self._repeats)

    def expect_promises(self, share: float) -> None:
        """Keep the evidence that promises need, and give its bounds this `share` of `delta`."""
        if self.objective.reward_range is None:
            return
        self._uncounted = not self.task.observations.countable
        if not self._uncounted:
            delta = share * self.objective.delta
            self.evidence = Evidence(self.task, self.objective, delta)

    @property
    def needs_every_step(self) -> bool:
        """Whether more than the rewards must be seen, which a fused run does not allow."""
        return self._uncounted or self.evidence is not None or self._repeats is not None

    @property
    def bounds(self) -> CountBounds:
        """What the evidence proves by itself."""
        assert self.evidence is not None
        if self._bounds is None or self._bounds.version != self.evidence.version:
            self._bounds = CountBounds(self.evidence)
        return self._bounds

    @property
    def steps_are_plain(self) -> bool:
        """Whether a model may take each step at face value: none was lost, no ending is suspect."""
        evidence = self.evidence
        return not (evidence and (evidence.lost or evidence.overridden or evidence.stages_apart()))

    @property
    def obstacle(self) -> str:
        """Why nothing can be promised, at least for now."""
        if self._uncounted and self._timed_endings > 0 and not self.objective.refuted:
            return (
                "Every episode that reached the horizon was flagged as terminated there. If that "
                "is the time limit, flag it as truncated."
            )
        return self.objective.refuted or self.lengths.obstacle

    def refute(self, reason: str) -> None:
        """Withdraw every promise. The first reason stands."""
        if reason and not self.objective.refuted:
            self.objective.refuted = reason
            logging.getLogger("rekwire").info("Promises are withdrawn. %s", reason)

    def begin_episode(self, state: Floats, mask: Bools) -> None:
        """Count a start."""
        self._rewards = []
        if evidence := self.evidence:
            evidence.begin_episode(state, mask)
            if self.objective.one_start and len(evidence.starts) > 1:
                self.refute("Episodes have begun in two states, which contradicts one_start=True.")

    def observe(self, step: Transition, asked: int, cut: bool) -> str:
        """Take in a live step, for which `asked` was asked. Say what declaration it contradicts."""
        objective = self.objective
        low, high = objective.allowed_rewards
        is_plain = low <= step.reward <= high and not self._repeats
        contradiction = "" if is_plain else self._contradiction(step)
        if objective.return_range:
            self._rewards.append(step.reward)
            if step.last and not contradiction:
                complete = step.terminated or step.stage + 1 == objective.horizon
                contradiction = objective.return_contradiction(self._rewards, complete)
        evidence = self.evidence
        if asked != step.action:
            # Whatever overrode the action may have shaped the result too, unless nothing is random.
            if not (evidence and objective.deterministic):
                self.lose(step.state, step.stage, step.mask, asked, "was overridden")
                return contradiction
            evidence.record_override(step.state, step.stage, step.mask, asked)
        if evidence:
            evidence.record(step, step.stage, cut)
            if evidence.masks_vary:
                self.refute("One state has shown two masks, so the observations are not Markov.")
        elif step.stage + 1 == objective.horizon and step.stage and objective.stationary:
            ends = step.terminated and self._timed_endings >= 0
            self._timed_endings = self._timed_endings + 1 if ends else -1
        return contradiction

    def observe_logged(self, steps: Sequence[Transition], losses: Sequence[Loss] = ()) -> str:
        """Take in logged steps and losses. Say what declaration they contradict."""
        losses, mask = list(losses), no_mask(self.task.actions.count)
        is_lost = np.arange(len(losses) + len(steps) * bool(self.evidence)) < len(losses)
        rng, rest = np.random.default_rng(len(steps)), iter(steps)
        rng.shuffle(losses)
        for lost in rng.permutation(is_lost):  # all in a row, they would look like a change
            if lost:
                state, action = losses.pop()
                self.lose(state, -1, mask, action, "of a log has no result")
            elif self.evidence:
                self.evidence.record(next(rest), -1)
        return next(filter(None, [self._contradiction(step) for step in steps]), "")

    def lose(self, state: Floats, stage: int, mask: Bools, action: int, how: str) -> None:
        """Take in a step that did not show what its action does."""
        if self.evidence:
            self.evidence.record_loss(state, stage, mask, action)
        elif self._uncounted:
            self.refute(
                f"A step {how}, and with real observations no bound allows for the unseen result."
            )

    def settle_cuts(self, at_the_limit: bool) -> None:
        """Count the episodes that were cut short, now that it is clear whether they met a limit."""
        if self.evidence:
            self.evidence.settle_cuts(at_the_limit)
        elif self._uncounted and not self.lengths.in_doubt:
            self.refute("Some episodes are cut before the horizon. Pass horizon or discount.")

    def review(self, limit: int) -> list[Alarm]:
        """Test the latest steps, of episodes of up to `limit`. Give what learning should follow."""
        evidence, alarms = self.evidence, []
        if evidence is None:
            return []
        for node, action, cause in evidence.watch(limit):
            if node < 0:
                self.refute("The states in which episodes begin have changed over time.")
                continue
            state = evidence.counts.states.array[node].copy()
            partly_lost = LOST in evidence.counts.targets_of(node, action)
            self.refute(
                f"The results of action {self.task.actions.value(action)!r} in state "
                f"{self.task.observations.value(state)!r}"
                f"{', with its failures, overrides and cuts,' * partly_lost} {_CAUSES[cause]}"
            )
            alarms += [] if partly_lost else [Alarm(state, action, cause)]
        return alarms

    def _contradiction(self, step: Transition) -> str:
        outside = self.objective.reward_contradiction(step.reward)
        if self._repeats is None or self.objective.refuted:
            return outside
        return outside or self._repeats.contradiction(step)

    def state(self) -> dict[str, Any]:
        return super().state() | {"rewards": np.array(self._rewards, float)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._rewards = saved_array("rewards", state["rewards"], float, (None,)).tolist()
