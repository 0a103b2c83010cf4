"""Compiled JAX: the right numbers, whatever the user's settings and the state of the cache."""

import importlib.util
import os
import subprocess
import sys
from contextlib import ExitStack

import jax
import numpy as np
import pytest

from rekwire.core import disk_cache

SOURCE = """
import jax, optax
from rekwire.core.xla import compiled

traces = []

@compiled
def double(x):
    return 2 * x

@compiled(static_argnames="power")
def f(tree, seed, power):
    traces.append(power)
    x = double(tree["x"]) ** power + tree["row"] * seed
    noise = jax.random.normal(jax.random.PRNGKey(seed), (3,))
    return {"x": x, "noise": noise, "nan": jax.numpy.log(-x), "adam": optax.adam(1.0).init(x)}
"""
TREE = {"x": np.ones((2, 3)), "row": np.arange(3, dtype=np.float32)}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports the module anew, as another process would."""
    monkeypatch.setenv("REKWIRE_CACHE_DIR", str(tmp_path / "cache"))

    def load(source=SOURCE):
        (tmp_path / "own.py").write_text(source)
        spec = importlib.util.spec_from_file_location("own", tmp_path / "own.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return load


def test_only_new_shapes_settings_or_source_are_traced(fresh, tmp_path):
    first = fresh()
    for power in 2, 3, 2:
        assert first.f(TREE, 1, power)["x"][0].tolist() == [2**power + k for k in range(3)]
    assert first.f(TREE | {"x": np.ones((4, 3))}, 1, power=2)["x"].shape == (4, 3)
    assert first.traces == [2, 3, 2]
    code = "import own, numpy as n; x = n.ones((2, 3)); r = own.f({'x': x, 'row': x[0]}, 5, 3)"
    code += "; print(r['x'][0, 0], r['adam'][0].count, own.traces)"
    later = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (later.stdout.split(), later.stderr) == ([b"13.0", b"0", b"[]"], b"")
    assert fresh(SOURCE.replace("2 * x", "10 * x")).f(TREE, 1, 2)["x"][0, 0] == 100


def test_a_damaged_or_unusable_cache_costs_a_compile(fresh, tmp_path, monkeypatch):
    fresh().f(TREE, 1, 2)
    (entry,) = disk_cache.folder().iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"ELF", b"ELG")[:-1])
    for expected in [2], []:
        assert (module := fresh()).f(TREE, 1, 2)["x"][0, 0] == 4
        assert module.traces == expected
    monkeypatch.setenv("REKWIRE_CACHE_DIR", str(tmp_path / "own.py"))
    assert fresh().f(TREE, 1, 2)["x"][0, 0] == 4


def test_the_users_settings_change_nothing_and_stay(fresh):
    usual = fresh().f(TREE, 1, 2)
    with ExitStack() as stack:
        for setting in (
            jax.enable_x64(True),
            jax.default_prng_impl("rbg"),
            jax.threefry_partitionable(False),
            jax.numpy_rank_promotion("raise"),
            jax.numpy_dtype_promotion("strict"),
            jax.disable_jit(),
            jax.debug_nans(True),
            jax.transfer_guard("disallow"),
        ):
            stack.enter_context(setting)
        module = fresh(SOURCE + "# compiled again")
        results = [module.f(TREE, 1, 2) for _ in range(2)]
        assert jax.config.jax_enable_x64
    for result in results:
        assert result["x"].dtype == np.float32
        np.testing.assert_array_equal(result["noise"], usual["noise"])


def test_the_cache_drops_what_was_longest_unused(fresh, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 300)
    for key in "ab":
        disk_cache.write(key, bytes(100))
    for entry in disk_cache.folder().iterdir():
        os.utime(entry, (0, 0))
    disk_cache.read("a")
    disk_cache.write("c", bytes(100))
    assert [key for key in "abc" if disk_cache.read(key)] == ["a", "c"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
def test_a_folder_that_others_may_write_is_not_read(fresh):
    disk_cache.write("a", b"code")
    disk_cache.folder().chmod(0o777)
    assert disk_cache.read("a") is None


def test_finite_problems_and_regression_never_import_jax():
    code = """
import sys, gymnasium, rekwire, rekwire.cli.app
agent = rekwire.auto_agent(env := gymnasium.make("FrozenLake-v1"))
rekwire.train(agent, env, 1), rekwire.evaluate(agent, env, 1), agent.policy()(0)
rekwire.KwikRegressor().learn_one([1.0], 1.0)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jaxs_own_cache_does_not_spoil_ours(fresh, tmp_path):
    fresh()
    code = "import own, numpy as n; x = n.ones((2, 3))"
    code += "; print(own.f({'x': x, 'row': x[0]}, 5, 3)['x'][0, 0])"
    command = [sys.executable, "-c", code]
    theirs = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "theirs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for ours in "a", "b", "b":  # the second finds the program in their cache alone
        env = os.environ | theirs | {"REKWIRE_CACHE_DIR": str(tmp_path / ours)}
        run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True)
        assert run.stdout.split() == [b"13.0"], run.stderr
