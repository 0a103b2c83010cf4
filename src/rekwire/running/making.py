"""Environments, agents and users' factories, made from the names that a user types."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import gymnasium

import rekwire
from rekwire.core.errors import BadValueError, RekwireError, unknown_name

AGENTS = ("auto", "rekwire", "rmax", "sarsa", "delayed-q")


def _allow_local_modules() -> None:
    """A console script does not look in the current folder, where a user's module is."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def find_factory(name: str) -> Any:
    """Import `module:factory`. Only for what a user typed, never for what a saved file says."""
    _allow_local_modules()
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadValueError(f"Cannot find {name!r}, read as module:factory: {error}.") from None
    if not callable(factory):
        raise BadValueError(f"{name!r} is not a function or a class.")
    return factory


def make_env(name: str, arguments: dict[str, Any] | None = None) -> gymnasium.Env[Any, Any]:
    """The environment for a Gymnasium id, `module:Env-v0` or `module:factory`."""
    module, _, last = name.rpartition(":")
    try:
        if module:
            _allow_local_modules()
            if last.isidentifier() and hasattr(pkgutil.resolve_name(f"{module}:"), last):
                env: gymnasium.Env[Any, Any] = find_factory(name)(**(arguments or {}))
                return env
        return gymnasium.make(name, **(arguments or {}))
    except RekwireError:
        raise
    except Exception as error:  # an environment's constructor may reject arguments in any way
        given = f" with {arguments}" if arguments else ""
        reason = f"{type(error).__name__}: {str(error).split(' was raised from')[0]}"
        raise BadValueError(f"Cannot make the environment {name!r}{given}. {reason}") from error


def make_agent(name: str, env: Any, options: dict[str, Any]) -> Any:
    """One of `AGENTS`, or a user's `module:factory`, which is called as (env, **options)."""
    if ":" in name:
        return find_factory(name)(env, **options)
    match name:
        case "auto":
            return rekwire.auto_agent(env, **options)
        case "rekwire":
            return rekwire.Rekwire(env, **options)
        case "sarsa":
            return rekwire.Sarsa(env, **options)
        case "delayed-q":
            return rekwire.agents.DelayedQ(env, **options)
        case "rmax":
            rest = dict(options)
            task = rekwire.Task.of(env, rest.pop("action_grid", None))
            model = rekwire.models.Tabular(task, visits=rest.pop("visits", 5))
            return rekwire.KwikRmax(task, model, **rest)
    raise unknown_name("agent", name, AGENTS)
