"""The page for one run. It is drawn from the folder alone: no environment is made."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rekwire.agents.base import Agent
from rekwire.core.errors import BadValueError
from rekwire.core.text import bounds_text, counted
from rekwire.experiments.reports import curves, cuts, maps, plots
from rekwire.experiments.reports.page import Page
from rekwire.experiments.runs.findings import (
    UNTRIED,
    Findings,
    mean_and_error,
    number,
    tenth,
    unknown_share,
)
from rekwire.experiments.runs.folder import Run, checkpoint_file
from rekwire.storage import archive

FRAMES = 8
# For the legend alone, by the start of a Gymnasium id.
_ACTION_NAMES = {
    "FrozenLake": ("left", "down", "right", "up"),
    "CliffWalking": ("up", "right", "down", "left"),
    "Taxi": ("south", "north", "east", "west", "pick up", "drop off"),
    "Blackjack": ("stick", "hit"),
    "CartPole": ("push left", "push right"),
    "MountainCar-": ("push left", "coast", "push right"),
}


def run_page(
    run: Run,
    callables: dict[str, Any],
    dims: cuts.Dims = None,
    stage: int = 0,
    action_names: Sequence[str] | None = None,
) -> Page:
    """`callables` are the user's functions that the agent holds, as `load` takes them."""
    if not (len(run.history) or run.origin):
        raise BadValueError(f"{run.path} has no finished episode yet; resume it first.")
    seen, title = run.sample.observations, run.origin.log if run.origin else run.settings.env
    try:
        agent = _load(checkpoint_file(run.path), callables)
    except archive.MissingCallableError:
        page = Page(title, run.settings.agent)
        _add_learning(page, run, Findings(run.settings.agent))
        page.text(
            "The agent holds your own functions, which are not saved. For its maps and "
            "certificate, pass them to rekwire.report(folder, ...) as you would to load."
        )
        add_recipe(page, "\n".join(run.commands), _settings(run), run.versions)
        return page
    cut = cuts.chart(agent, dims, stage, seen, run.sample.width)
    start = agent.task.observations.value(seen[0] if len(seen) else cut.states[0, 0])
    findings = Findings.of(agent, start)
    page = Page(title, f"{findings.agent}, maximising the {findings.objective}.")
    _add_learning(page, run, findings)

    surveys, certificates = {}, {}
    for episodes, past, is_framed in _past(run, agent, callables, bool(findings.certificate)):
        if findings.certificate:
            certificates[episodes] = past.certificate()
        if is_framed:
            surveys[episodes] = cuts.survey(past, cut)
    if certificates and len(run.history):
        caption = "Bounds on the expected return from the start. All of them hold together."
        page.figure(plots.plot_certificate(certificates), "certificate", caption)
    words = (
        f"The best return from the first start state is {findings.start_in_words()}. "
        if len(seen)
        else ""
    )
    page.section("What the agent knows", words + str(findings.certificate or findings.obstacle))
    if findings.structure:
        page.text(findings.structure)
    names = action_names or _usual_names(run.settings.env, agent)
    _add_maps(page, cut, surveys, maps.Key.of(agent, surveys[len(run.history)], names))
    add_recipe(page, "\n".join(run.commands), _settings(run), run.versions)
    return page


def add_recipe(page: Page, code: str, settings: dict[str, Any], versions: dict[str, str]) -> None:
    """The closing section: what to type, with which software."""
    page.section("To repeat it")
    page.code(code)
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    rows = [(k, v if isinstance(v, str) else json.dumps(v)) for k, v in settings.items()]
    page.table(None, [*rows, ("versions", software)])


def _load(path: Any, callables: dict[str, Any]) -> Agent:
    if not isinstance(agent := archive.load(path, **callables), Agent):
        raise BadValueError(f"{path} holds no agent.")
    return agent


def _past(
    run: Run, agent: Agent, callables: dict[str, Any], all_wanted: bool
) -> Iterator[tuple[int, Agent, bool]]:
    """The agent at each snapshot and at the end, and whether the slider stops there."""
    files = {count: file for count, file in run.snapshots().items() if count < len(run.history)}
    stops = set(np.linspace(0, len(files), FRAMES).round().tolist())
    for index, (episodes, file) in enumerate(files.items()):
        if (all_wanted or index in stops) and file.exists():  # training may have thinned it
            past = _load(file, callables)
            agent.task.require_same(past.task, str(file))
            if agent.refuted:  # what it promised then rested on the same false declaration
                past.refute(agent.refuted)
            yield episodes, past, index in stops
    yield len(run.history), agent, True


def _add_learning(page: Page, run: Run, findings: Findings) -> None:
    history, evaluation = run.history, run.evaluation
    if run.origin:
        page.section("The log", "" if len(history) else f"The policy is {UNTRIED}.")
        page.table(None, run.origin.notes)
    if not len(history):
        return
    last, tiles = history[-tenth(history) :], []
    if len(evaluation):
        fresh = counted(len(evaluation), "fresh episode")
        tiles.append(("The policy earns", mean_and_error(evaluation), f"over {fresh}"))
    else:
        tiles.append(("Return", number(last.mean), f"in the last {counted(len(last), 'episode')}"))
    work = f"{counted(int(history.lengths.sum()), 'step')}, {run.cpu_seconds:.1f} CPU seconds"
    tiles.append(("Trained for", counted(len(history), "episode"), work))
    if has_unknowns := history.unknown_steps.any():
        at_first = f"at the end; {unknown_share(history[: len(last)]):.0%} at first"
        tiles.append(("Unknown steps", f"{unknown_share(last):.0%}", at_first))
    if certificate := findings.certificate:
        bounds = " to ".join(dict.fromkeys(bounds_text(certificate.lower, certificate.upper)))
        note = f"with {100 * (1 - certificate.delta):g}% confidence"
        tiles.append(("Certified", bounds, note + ", from one start" * certificate.one_start))
    page.facts(tiles)
    page.section("How it learned")
    caption = "Exploration included."
    if (window := curves.default_window(len(history))) > 1:
        caption += f" Dots are episodes, and the line averages the last {window:,}."
    page.figure(plots.plot_learning(history), "learning", caption)
    if has_unknowns:
        caption = "Steps whose result the agent could not predict when it took them."
        page.figure(plots.plot_unknown(history), "unknown", caption)


def _add_maps(page: Page, cut: cuts.Cut, surveys: dict[int, cuts.Survey], key: maps.Key) -> None:
    kinds = [kind for kind in maps.TITLES if key.has_support or kind != "known"]
    figures = {k: [maps.draw_map(k, cut, found, key) for found in surveys.values()] for k in kinds}
    caption = f"{cut.note} Estimates are guesses"
    if key.has_support:
        caption += "; only a white dot is a promise. Grey marks where the agent has no data"
    labels = [f"after {counted(k, 'episode')}" if k else "from the log" for k in surveys]
    page.slider(labels, figures, f"{caption}.")


def _usual_names(env: str, agent: Agent) -> Sequence[str] | None:
    fitting = (names for start, names in _ACTION_NAMES.items() if env.startswith(start))
    return next((names for names in fitting if len(names) == agent.task.actions.count), None)


def _settings(run: Run) -> dict[str, Any]:
    settings = {k: v for k, v in run.settings.state().items() if k != "options"}
    return {k: v for k, v in (settings | run.settings.options).items() if v not in (None, {}, "")}
