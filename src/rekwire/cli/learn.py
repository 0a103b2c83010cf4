"""`rekwire learn`."""

import csv
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rekwire.cli import agent_options as flags
from rekwire.cli import table_options as written
from rekwire.cli.common import EnvArgs, Json, emit, parse_pairs, parse_value
from rekwire.core.errors import BadValueError


def _column(meaning: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(metavar=metavar, help=meaning)


@flags.with_flags
def learn(
    context: typer.Context,
    log: Annotated[
        str,
        typer.Argument(metavar="LOG", help="CSV, .xlsx, JSON Lines or Parquet, one row a step."),
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to keep the run.")],
    observations: Annotated[str | None, _column("What was measured.", "A,B,...")] = None,
    actions: Annotated[str | None, _column("What was then done.", "A,B,...")] = None,
    reward: Annotated[str | None, _column("The reward that followed.")] = None,
    reward_function: Annotated[
        str | None,
        _column("Or a function of (observation, action, next_observation).", "MODULE:NAME"),
    ] = None,
    episode: Annotated[str | None, _column("What tells episodes apart.")] = None,
    time: Annotated[str | None, _column("Orders the rows, and shows gaps.")] = None,
    terminated: Annotated[str | None, _column("1 where the episode really ended.")] = None,
    period: Annotated[
        float | None, _column("Between two rows.  [default: the usual interval]", "SECONDS")
    ] = None,
    action_range: Annotated[
        list[str] | None, _column("An action's bounds.  [default: the log's]", "COLUMN=LOW,HIGH")
    ] = None,
    finite: Annotated[
        bool | None,
        typer.Option("--finite/--continuous", help="Whether whole numbers are states and labels."),
    ] = None,
    env: Annotated[
        str | None, _column("Take the spaces from this environment, and not the log.", "ID")
    ] = None,
    env_arg: EnvArgs = None,
    minari: Annotated[
        bool, typer.Option("--minari", help="LOG is the id of a Minari data set on this machine.")
    ] = False,
    agent: Annotated[str, _column("auto, rekwire, rmax or module:factory.", "NAME")] = "auto",
    seed: Annotated[int, _column("Seeds the agent.", "N")] = 0,
    delimiter: written.Delimiter = None,
    decimal: written.DecimalMark = None,
    thousands: written.Thousands = None,
    date_format: written.DateFormat = None,
    missing: written.Missing = None,
    encoding: written.Encoding = "utf-8",
    skip_lines: written.SkipLines = 0,
    skip_bad_rows: written.SkipBadRows = False,
    option: flags.Options = None,
    as_json: Json = False,
    **flagged: Any,
) -> None:
    """Learn a policy from a log of past operation, with no environment."""
    options = flags.agent_options(flagged, option)
    from rekwire.agents.logs.spaces import logged_task
    from rekwire.agents.logs.steps import read_log
    from rekwire.cli import summary
    from rekwire.core.task import Task
    from rekwire.experiments.runs import factories, from_log
    from rekwire.experiments.runs.findings import UNTRIED, describe, gain_in_words
    from rekwire.experiments.runs.settings import Settings, quoted

    env_args, ranges = parse_pairs("--env-arg", env_arg), _ranges(action_range)
    settings = Settings(factories.full_id(env) if env else "", env_args, agent, options, seed)
    if (env or minari) and (ranges or finite is not None):
        raise BadValueError("--action-range, --finite and --continuous are for a table's spaces.")
    if env_args and not env:
        raise BadValueError("--env-arg needs --env.")
    if (reward and reward_function) or not (reward or reward_function or minari):
        raise BadValueError("Give either --reward, a column, or --reward-function.")
    from_log.require_free(out)
    function = factories.find_factory(reward_function) if reward_function else None
    source: Any = from_log.open_minari(log) if minari else log
    task = made = None
    if env:
        with closing(factories.make_env(settings.env, env_args)) as made:
            task = Task.of(made)
    elif minari:
        limit = source.env_spec and source.env_spec.max_episode_steps
        task = Task(source.observation_space, source.action_space, limit)
    columns: dict[str, Any] = {"observations": _names(observations), "actions": _names(actions)}
    columns |= {"reward": reward, "episode": episode, "time": time, "terminated": terminated}
    chains = read_log(source, task, period, **columns, **{} if minari else written.given(context))
    task = task or logged_task(chains, ranges, finite)
    learner, gain = from_log.learned_run(
        chains, made or task, function, settings, _words(context), out
    )

    task, (name, objective), folder = learner.task, describe(learner), quoted(out)
    spaces = {"observations": str(task.observation_space), "actions": str(task.action_space)}
    rows = chains.summary.lines() | {key.capitalize(): text for key, text in spaces.items()}
    rows |= {"Agent": name, "Objective": str(objective)}
    rows |= {"Policy": UNTRIED, "Gain": gain_in_words(gain)}
    rows["Saved"] = f"in {folder}; see it with: rekwire report {folder}"
    result = asdict(chains.summary) | spaces | {"agent": name, "objective": objective}
    emit(as_json, result | {"gain": gain, "out": str(out)}, summary.lines(rows))


def _names(listed: str | None) -> list[str] | None:
    """Names between commas; one that has a comma itself is in double quotes."""
    if not listed:
        return None
    return [name.strip() for name in next(csv.reader([listed], skipinitialspace=True))]


def _ranges(pairs: list[str] | None) -> dict[str, Any]:
    from rekwire.core import checks

    parsed = parse_pairs("--action-range", pairs, lambda text: parse_value(f"[{text}]"))
    return {name: checks.interval(f"--action-range {name}", ends) for name, ends in parsed.items()}


def _words(context: typer.Context) -> list[str]:
    """The arguments that were given, but for those that only say where the result goes."""
    words = [context.params["log"]]
    for flag in context.command.params:
        value = context.params.get(flag.name or "")
        if flag.name in ("log", "out", "as_json") or value in (None, (), [], flag.default):
            continue
        if isinstance(value, bool):
            words.append((flag.opts if value else flag.secondary_opts)[0])
            continue
        for each in value if flag.multiple else [value]:
            words += [flag.opts[0], *map(str, each if flag.nargs > 1 else [each])]
    return words
