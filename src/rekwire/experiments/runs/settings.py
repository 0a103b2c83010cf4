"""What it takes to repeat a run, and what may be believed of it when it comes from a file."""

import json
import shlex
import sys
from dataclasses import dataclass, field, replace
from typing import Any, Self

import mslex

from rekwire.core import checks
from rekwire.core.errors import BadValueError
from rekwire.experiments.runs.factories import is_harmless
from rekwire.running.training import MAX_EPISODES

_MAX_DEPTH = 16
_SAVED_KEYS = ("env", "env_args", "agent", "options", "seed", "episodes", "until_gap", "steps")


def text(name: str, value: Any) -> str:
    """`value` as a name: one line of printable text."""
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= 200):
        raise BadValueError(f"{name} is {value!r:.80}; it must be text of 1 to 200 characters.")
    return value


def table(name: str, value: Any) -> dict[str, Any]:
    """`value` as a dict of keyword arguments; None is an empty one."""
    if not isinstance(value, dict | None):
        raise BadValueError(f"{name} is {value!r:.80}; it must be a table of names and values.")
    return {text(f"A name in {name}", key): item for key, item in (value or {}).items()}


def require_plain(name: str, value: Any, depth: int = 0) -> None:
    """Refuse all but numbers, text, None, and lists and tables of those, nested to a limit."""
    if depth > _MAX_DEPTH:
        raise BadValueError(f"{name} is nested more than {_MAX_DEPTH} deep.")
    if isinstance(value, dict | list | tuple):
        for item in table(name, value).values() if isinstance(value, dict) else value:
            require_plain(name, item, depth + 1)
    elif not isinstance(value, str | int | float | None):
        raise BadValueError(f"{name} holds a {type(value).__name__}, which no setting takes.")
    elif isinstance(value, int) and value.bit_length() > 256:
        raise BadValueError(f"{name} holds a number that is too large.")


def spelled(value: Any) -> str:
    """`value` as it is typed after KEY= on the command line."""
    if isinstance(value, str) and value.isprintable():
        try:
            json.loads(value.lower().replace("none", "null"))
        except ValueError:
            return value
    return json.dumps(value, separators=(",", ":"), default=repr)


def quoted(*words: object) -> str:
    """`words` as they are typed into this platform's shell, which on Windows is cmd."""
    quote = mslex.quote if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def flags(option: str, pairs: dict[str, Any]) -> list[str]:
    """One `option KEY=VALUE` for each of `pairs`, quoted for a shell."""
    return [quoted(option, f"{key}={spelled(item)}") for key, item in pairs.items()]


@dataclass(frozen=True)
class Settings:
    """The arguments of `rekwire train`. `episodes` and `steps` count from the start of the run."""

    env: str
    env_args: dict[str, Any] = field(default_factory=dict)
    agent: str = "auto"
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    episodes: int | None = None
    until_gap: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.env != "":  # a run from a log may have none
            text("env", self.env)
        text("agent", self.agent)
        for name in ("env_args", "options"):  # as a file gives them back, so that they compare
            require_plain(name, getattr(self, name))
            plain = json.loads(json.dumps(table(name, getattr(self, name))))
            object.__setattr__(self, name, plain)
        if "seed" in self.options:
            raise BadValueError("Give the seed with --seed, which seeds the episodes too.")
        checks.whole("seed", self.seed, 0, 2**128)
        if self.episodes is not None:
            checks.whole("episodes", self.episodes, 1, MAX_EPISODES)
        if self.steps is not None:
            checks.whole("steps", self.steps)
        if self.until_gap is not None:
            checks.non_negative("until_gap", self.until_gap)

    def state(self) -> dict[str, Any]:
        """The settings under the keys that run folders keep."""
        return {key: getattr(self, key) for key in _SAVED_KEYS}

    def confirmed(self, env: str | None, env_args: dict[str, Any]) -> Self:
        """These saved settings, with an environment that is harmless or that the user typed.

        Saved text could name a module or a file, so only numbers carry over to the user's own
        environment. Another `env` than the saved one takes no saved argument.
        """
        if not (env or self.env):
            raise BadValueError(
                "This run was learned from a log, and names no environment to play in. Give one "
                "with --env, or open its agent.rekwire with rekwire.load."
            )
        if env not in (None, self.env):
            return replace(self, env=env, env_args=env_args)
        untyped = {key: item for key, item in self.env_args.items() if key not in env_args}
        if not is_harmless(self.env, untyped):
            missing = flags("--env-arg", _doubtful(untyped))
            if env is None or missing:
                raise _unconfirmed([quoted("--env", self.env), *missing])
        return replace(self, env_args=self.env_args | env_args)

    def confirmed_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The saved options, for a user's own factory, if all text among them was typed again."""
        untyped = {key: item for key, item in self.options.items() if key not in options}
        if missing := flags("--option", _doubtful(untyped)):
            raise _unconfirmed(missing)
        return self.options | options

    @property
    def command(self) -> str:
        """The command that repeats the run."""
        words = ["rekwire train", quoted(self.env), *flags("--env-arg", self.env_args)]
        if self.agent != "auto":
            words += ["--agent", quoted(self.agent)]
        for name, value in self.options.items():
            if name in ("reward_range", "return_range") and isinstance(value, list):
                words.append(quoted(f"--{name.replace('_', '-')}", *map(spelled, value)))
            else:
                words += flags("--option", {name: value})
        for name in ("seed", "episodes", "steps", "until_gap"):
            if (value := getattr(self, name)) is not None:
                words.append(f"--{name.replace('_', '-')} {value}")
        return " ".join(words)


def _doubtful(pairs: dict[str, Any]) -> dict[str, Any]:
    """Those of `pairs` that hold text at any depth."""
    return {key: item for key, item in pairs.items() if '"' in json.dumps(item)}


def _unconfirmed(words: list[str]) -> BadValueError:
    return BadValueError(
        "A run folder may not choose which code runs. If you trust what it names, repeat it: "
        f"{' '.join(words):.1000}"
    )
