import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from rekwire.cli.audit import audit
from rekwire.core.errors import BadValueError

OWN = """
class Guess:
    def predict_one(self, x):
        return 0.0
    def learn_one(self, x, y):
        pass

class Crash(Guess):
    def predict_one(self, x):
        return 1 / 0
"""


def run(*arguments):
    app = typer.Typer()
    app.command()(audit)
    return CliRunner().invoke(app, [*arguments, "--runs", "2"])


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_learners.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_a_sound_learner_passes_against_each_adversary():
    result = run("agnostic-linear")
    assert result.exit_code == 0
    assert all(word in result.output for word in ("random", "adaptive", "lower-bound", "Passed."))


def test_json_is_strict_even_with_an_infinite_bound():
    result = json.loads(run("agnostic-linear", "--epsilon", "0", "--size", "2", "--json").output)
    assert result["passed"]
    assert result["error_bound"] == 0.1
    assert [match["pass_bound"] for match in result["matches"]] == [None] * 3


def test_a_users_broken_learner_fails_with_a_reason(own_module):
    result = run("own_learners:Guess")
    assert result.exit_code == 1
    assert "is above" in result.output


def test_a_users_crash_becomes_a_short_message(own_module):
    error = run("own_learners:Crash").exception
    assert isinstance(error, BadValueError)
    assert "ZeroDivisionError" in str(error)
