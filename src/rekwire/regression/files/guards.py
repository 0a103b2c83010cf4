"""Which files a run down a table may write over, and which saved model it may continue."""

from pathlib import Path
from typing import Any

from rekwire.core.errors import BadValueError
from rekwire.regression.files.predictions import HEADER
from rekwire.regression.regressor import KwikRegressor
from rekwire.tables.header import folded


def require_writable(file: Path, out: Path | None, save: Path | None, load: Path | None) -> None:
    """Only earlier predictions, and the model that is being continued, may be written over."""
    try:
        _require_apart("--out", out, {"the input file": file, "--save": save, "--load": load})
        _require_apart("--save", save, {"the input file": file})
        if save and save.exists() and save.stat().st_size and not (load and save.samefile(load)):
            raise BadValueError(
                f"--save would replace {save}. To continue that model add --load {save}; "
                "otherwise choose another name, or delete it first."
            )
        if out and out.exists() and out.stat().st_size:
            with out.open("rb") as earlier:
                if not earlier.readline(200).startswith(",".join(HEADER).encode()):
                    raise BadValueError(
                        f"--out would replace {out}, which does not hold earlier predictions. "
                        "Choose another name, or delete it first."
                    )
    except OSError as error:
        raise BadValueError(f"Cannot use {error.filename}: {error.strerror}.") from None


def require_continuable(
    load: Path, model: Any, attached: dict[str, Any], asked: dict[str, Any]
) -> None:
    """Refuse a model that was made with other options than `asked`."""
    if not isinstance(model, KwikRegressor):
        raise BadValueError(f"{load} holds a {type(model).__name__}, not a regressor.")
    saved = asked | attached | {"tolerance": model.tolerance, "confidence": model.confidence}
    for option, given in asked.items():
        if given is not None and folded(given) != folded(saved[option]):
            raise BadValueError(
                f"--{option} is {given}, but {load} was made with {saved[option] or 'none'}. "
                "Keep to that, or start a new model without --load."
            )


def _require_apart(option: str, written: Path | None, others: dict[str, Path | None]) -> None:
    if written and written.exists() and not written.is_file():
        raise BadValueError(f"{option} is {written}, which is not a regular file. Name a file.")
    for name, other in others.items():
        if written and other and _is_same(written, other):
            raise BadValueError(f"{option} would overwrite {name}, {other}. Choose another name.")


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()
