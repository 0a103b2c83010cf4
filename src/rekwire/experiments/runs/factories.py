"""Environments, agents and users' factories, made from the names that a user types."""

import inspect
import json
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

import rekwire
from rekwire.agents.base import OPTIONS, SAFETY_OPTIONS
from rekwire.core.errors import BadValueError, RekwireError, unknown_name

AGENTS = {
    "auto": "rekwire:auto_agent",
    "rekwire": "rekwire:Rekwire",
    "rmax": f"{__name__}:_textbook_rmax",
    "sarsa": "rekwire:Sarsa",
    "delayed-q": "rekwire.agents:DelayedQ",
}
# Their arguments name no file and no module, so anybody's settings may choose them.
_HARMLESS = (
    "gymnasium.envs.toy_text.",
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.box2d.",
    "rekwire.envs:",
)
_MAX_ARGUMENT_BYTES = 100_000

Maker = str | Callable[..., Any]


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


def is_harmless(name: str, arguments: dict[str, Any]) -> bool:
    """Whether making this environment runs only rekwire's and Gymnasium's own simulators."""
    spec = gymnasium.registry.get(name)
    return (
        spec is not None
        and ":" not in name
        and isinstance(spec.entry_point, str)
        and spec.entry_point.startswith(_HARMLESS)
        and not arguments.keys() & {"id", "entry_point", "render_mode"}
        and len(json.dumps(arguments, default=str)) <= _MAX_ARGUMENT_BYTES
    )


def full_id(name: str) -> str:
    """`name`, with the latest version if it is a Gymnasium id that has none."""
    if ":" in name or name in gymnasium.registry:
        return name
    specs = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    if not specs:
        ids = [known for known in gymnasium.registry if is_harmless(known, {})]
        error = unknown_name("environment", name, ids)
        raise BadValueError(f"{error} For another, write module:Env-v0 or module:factory.")
    return max(specs, key=lambda spec: spec.version or 0).id


def make_env(name: Maker, arguments: dict[str, Any] | None = None) -> gymnasium.Env[Any, Any]:
    """The environment for a Gymnasium id, `module:Env-v0`, `module:factory` or a factory."""
    try:
        if isinstance(name, str):
            module, _, last = name.rpartition(":")
            if module.endswith(".py"):
                raise BadValueError(f"Name the module without .py: {module[:-3]}:{last}.")
            if module:
                _allow_local_modules()
            if not (module and hasattr(pkgutil.resolve_name(f"{module}:"), last)):
                return gymnasium.make(full_id(name), **(arguments or {}))
        factory = find_factory(name) if isinstance(name, str) else name
        own = dict(arguments or {})
        takes_limit = "max_episode_steps" in inspect.signature(factory).parameters
        limit = None if takes_limit else own.pop("max_episode_steps", None)  # as gymnasium.make
        env: gymnasium.Env[Any, Any] = factory(**own)
        return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)
    except RekwireError:
        raise
    except Exception as error:  # an environment's constructor may reject arguments in any way
        given = f" with {arguments!r:.300}" if arguments else ""
        reason = f"{type(error).__name__}: {str(error).split(' was raised from')[0]:.500}"
        raise BadValueError(f"Cannot make the environment {name!r}{given}. {reason}") from error


def make_agent(name: Maker, env: Any, options: dict[str, Any]) -> Any:
    """One of `AGENTS`, or a user's factory or `module:factory`, called as (env, **options)."""
    factory = _agent_factory(name) if isinstance(name, str) else name
    signature = inspect.signature(factory)
    options = options | named_functions(options)
    if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        if "seed" in options.keys() - signature.parameters.keys():
            raise BadValueError(f"The agent factory {name!r} must take (env, seed=...).")
        for option in options.keys() - signature.parameters.keys():
            raise unknown_name("option", option, list(signature.parameters)[1:])
    try:
        signature.bind(env, **options)
    except TypeError as error:
        raise BadValueError(f"Cannot make the agent {name!r}: {error}.") from None
    return factory(env, **options)


def named_functions(options: dict[str, Any]) -> dict[str, Any]:
    """The functions that `options` give as `module:name`. Only for what a user typed."""
    name = options.get("fallback")
    return {"fallback": find_factory(name)} if isinstance(name, str) else {}


def _agent_factory(name: str) -> Any:
    if ":" in name:
        return find_factory(name)
    if name not in AGENTS:
        raise unknown_name("agent", name, AGENTS)
    return pkgutil.resolve_name(AGENTS[name])


def _textbook_rmax(env: Any, visits: int = 5, **options: Any) -> Any:
    for option in options.keys() - OPTIONS - SAFETY_OPTIONS:
        raise unknown_name("option", option, OPTIONS | SAFETY_OPTIONS | {"visits"})
    options.setdefault("realtime", isinstance(env, rekwire.Task))
    task = rekwire.Task.of(env, options.pop("action_grid", None))
    return rekwire.KwikRmax(task, rekwire.models.Tabular(task, visits=visits), **options)
