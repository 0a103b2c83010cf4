"""`compare`: agents × seeds × grids on one environment."""

import copy
import math
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import gymnasium

from rekwire.agents.base import Agent
from rekwire.core import checks
from rekwire.core.errors import BadValueError, RekwireError
from rekwire.core.files import PathLike
from rekwire.experiments.comparing import runner
from rekwire.experiments.comparing.comparison import Comparison
from rekwire.experiments.comparing.copying import Original
from rekwire.experiments.comparing.pools import require_workers
from rekwire.experiments.comparing.study import Study, list_contenders, list_seeds
from rekwire.experiments.runs.factories import full_id, is_harmless, make_agent, make_env
from rekwire.experiments.runs.folder import history_state
from rekwire.experiments.runs.session import default_evaluation
from rekwire.experiments.runs.settings import table
from rekwire.running.training import evaluate, train

_warmed_up: set[str] = set()  # in this process


def compare(
    env: Any,
    agents: Any = ("auto",),
    *,
    seeds: int | list[int] = 10,
    episodes: int = 100,
    env_args: dict[str, Any] | None = None,
    options: dict[str, Any] | None = None,
    grid: dict[str, Any] | None = None,
    eval_episodes: int | None = None,
    threshold: float | None = None,
    window: int | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Train each agent, at each point of its grid, once with each seed.

    `env` is an id, module:factory, a factory or an environment to copy. `agents` lists names
    and factories, called as (env, seed=, **options); or it maps labels to those, or to tables
    of "agent", "options" and "grid". `options` and `grid` are for all agents, but for keys
    such as "rmax.visits". Results are the same on any workers. With `out`, finished runs are
    kept, and a second call continues, also with more seeds or agents. A run that crashes is in
    `.failures` of the result, and in a warning.
    """
    require_workers(workers, scheduler)
    contenders, env_args = list_contenders(agents, options, grid), table("env_args", env_args)
    env = full_id(env) if isinstance(env, str) else env
    maker = Original(env) if isinstance(env, gymnasium.Env) and not env_args else env
    with _opened(maker, env_args) as sample:
        if eval_episodes is None:
            eval_episodes = default_evaluation(sample, checks.whole("episodes", episodes))
        study = Study(env, env_args, contenders, list_seeds(seeds), episodes, eval_episodes)
        comparison = Comparison(study, threshold, window)
        _try_building(study, sample)
    # A worker has seen neither this process's `gymnasium.register` nor its current folder.
    is_own = isinstance(env, str) and not is_harmless(env, {})
    shared = {"spec": gymnasium.registry.get(env) if is_own else None, "home": str(Path.cwd())}
    jobs = [study.job(*run) | {"env": maker} for run in study.runs()]
    with nullcontext() if out is None else comparison.claim(out):
        results = runner.run_jobs(
            trial, jobs, shared=shared, out=out, workers=workers, scheduler=scheduler,
            title="comparing", progress=progress,
        )  # fmt: skip
        comparison.collect(results)
        if out is not None:
            comparison.write(out)
    if comparison.failures:
        warnings.warn(comparison.failures_in_words(), RuntimeWarning, stacklevel=2)
    return comparison


def _try_building(study: Study, env: Any) -> None:
    """Refuse an unknown option, or an agent unfit for the problem, before any run starts."""
    for contender in study.contenders:
        options = _copied("options", contender.options) | {"seed": study.seeds[0]}
        try:
            train(make_agent(contender.agent, env, options), env, 0, progress=False)
        except RekwireError as error:
            raise BadValueError(f"{contender.label}: {error}") from error
        except Exception:  # a user's own crash may be one seed's, and its run reports it
            continue


def _copied(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return copy.deepcopy(arguments)
    except Exception as error:  # a user's object can refuse in any way
        raise BadValueError(
            f"Each run needs its own {name}, and they cannot be copied ({error!s:.200}). Make "
            "that value inside a factory."
        ) from error


@contextmanager
def _opened(env: Any, env_args: dict[str, Any]) -> Iterator[Any]:
    if not (isinstance(env, str) or callable(env)):
        raise BadValueError(f"env is {env!r:.80}; pass an id or a factory, which take env_args.")
    made = make_env(env, _copied("env_args", env_args))
    try:
        yield made
    finally:
        getattr(made, "close", lambda: None)()


def trial(spec: Any, home: str, **job: Any) -> dict[str, Any]:
    """One run, wherever the worker is. A short warm-up keeps most compiling out of its time."""
    if spec is not None:
        gymnasium.registry[spec.id] = spec
    if home not in sys.path:
        sys.path.append(home)
    # The threads of a Dask worker share one process.
    in_main = threading.current_thread() is threading.main_thread()
    clock = time.process_time if in_main else time.thread_time
    seed = job["seed"]

    def build(env: Any) -> Any:
        return make_agent(job["agent"], env, copy.deepcopy(job["options"]) | {"seed": seed})

    kind = re.sub(r" at 0x\w+", "", repr(job | {"seed": None}))  # functions arrive as new copies
    if kind not in _warmed_up:
        with _opened(job["env"], job["env_args"]) as env:
            if isinstance(agent := build(env), Agent):
                train(agent, env, min(2, job["episodes"]), seed, progress=False)
        _warmed_up.add(kind)
    with _opened(job["env"], job["env_args"]) as env:
        started = clock()
        agent = build(env)
        history = train(agent, env, job["episodes"], seed, progress=False)
        result = history_state(history)
        result |= {"cpu_seconds": clock() - started, "policy_return": math.nan}
        if job["eval_episodes"] and hasattr(agent, "best_action"):
            evaluation = evaluate(agent, env, job["eval_episodes"], seed, progress=False)
            result["policy_return"] = evaluation.mean
    return result
