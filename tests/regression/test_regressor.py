import datetime
import math
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rekwire
from rekwire import KwikRegressor, RekwireError
from rekwire.regression.scoring import settings as scoring_settings
from rekwire.regression.stream.encoding import Column
from rekwire.regression.stream.layout import MAX_COLUMNS


def taught(rows, y, **options):
    model = KwikRegressor(**options)
    for x, target in zip(rows, y, strict=True):
        model.learn_one(x, target)
    return model


def progressive(inputs, y, **options):
    """Which rows were answered, the absolute errors and the half widths."""
    columns = [Column(str(i), "number", values) for i, values in enumerate(inputs.T)]
    estimates, widths, reasons = KwikRegressor(**options).run(columns, y)
    return reasons == "", np.abs(estimates - y), widths


def mixed(count, seed=0):
    rng = np.random.default_rng(seed)
    rows, y = [], []
    for i in range(count):
        city, load = rng.integers(3), rng.uniform(-2, 2)
        day = datetime.date(2020, 1, 1) + datetime.timedelta(i)
        spare = None if rng.random() < 0.2 else rng.random()
        rows.append({"city": "ABC"[city], "day": day, "load": load, "spare": spare})
        y.append(city * load + load**2 + rng.normal(0, 0.1))
    return rows, y


def streams(name, size=4000):
    rng = np.random.default_rng(1)
    x, noise, time = rng.normal(size=(size, 3)), rng.normal(size=size), np.arange(size)
    return x, {
        "linear": x.sum(axis=1) + noise,
        "heavy tails": x[:, 0] + rng.standard_cauchy(size),
        "growing noise": x[:, 0] + noise * 1.002**time,
        "bursts": x[:, 0] + noise * np.where(time % 500 < 50, 20, 1),
        "flips": x[:, 0] * np.where(time % 1400 < 700, 5, -5) + 0.1 * noise,
        "walk": noise.cumsum(),
        "counts": rng.poisson(np.exp(x[:, 0] - 1)).astype(float),
    }[name]


@pytest.mark.parametrize(
    "name", ["linear", "heavy tails", "growing noise", "bursts", "flips", "walk", "counts"]
)
@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_intervals_cover_at_the_stated_rate(name, confidence):
    answered, errors, widths = progressive(*streams(name), confidence=confidence)
    assert answered.mean() > 0.95
    assert confidence - 0.01 < (errors <= widths)[answered].mean() < confidence + 0.025


def test_coverage_holds_against_an_adversary_who_sees_the_interval():
    model, rng, missed = KwikRegressor(), np.random.default_rng(0), []
    for _ in range(3000):
        x = [rng.random()]
        interval, y = model.predict_interval_one(x), rng.normal()
        if interval is not None:
            y = min(interval[1] + 0.01, 50.0) if rng.random() < 0.3 else y
            missed.append(not interval[0] <= y <= interval[1])
        model.learn_one(x, y)
    assert len(missed) > 2700
    assert np.mean(missed) < 0.065


def test_a_tolerance_answers_the_quiet_rows_and_declines_the_noisy_ones():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 2))
    quiet = x[:, 0] < 0
    y = x[:, 1] + rng.normal(size=4000) * np.where(quiet, 0.1, 2.0)
    answered, errors, _ = progressive(x, y, tolerance=0.5)
    assert answered[quiet].mean() > 0.6
    assert answered[~quiet].mean() < 0.03
    assert (errors[answered] > 0.5).mean() < 0.05


def test_a_tolerance_below_the_noise_answers_nothing():
    answered, _, _ = progressive(*streams("linear"), tolerance=1.2)
    assert not answered.any()


def test_it_keeps_its_tolerance_when_only_declined_rows_are_labelled():
    model, rng, errors = KwikRegressor(tolerance=0.5), np.random.default_rng(0), []
    for a, b, noise in rng.uniform(-1, 1, (1000, 3)).tolist():
        y = 3 * a * b + b + 0.1 * noise
        if (answer := model.predict_one([a, b])) is None:
            model.learn_one([a, b], y)
        else:
            errors.append(abs(answer - y))
    assert len(errors) > 800
    assert np.mean(np.array(errors) > 0.5) < 0.05


def test_it_learns_friedmans_function_nearly_to_the_noise():
    rng = np.random.default_rng(0)
    x = rng.random((4000, 10))
    a, b, c, d, e = x.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=4000)
    assert progressive(x, y)[1][2000:].mean() < 1.12 * math.sqrt(2 / math.pi)


def test_it_follows_a_sudden_change():
    errors = progressive(*streams("flips"))[1]
    assert errors[2250:2800].mean() < 0.1


def test_it_learns_the_week_from_shuffled_dates():
    rng = np.random.default_rng(0)
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(int(i)) for i in rng.permutation(700)]
    model = taught(({"day": day} for day in days), [5.0 * (day.weekday() == 6) for day in days])
    assert model.predict_one({"day": datetime.date(2021, 12, 5)}) == pytest.approx(5, abs=0.2)
    assert model.predict_one({"day": np.datetime64("2021-12-06")}) == pytest.approx(0, abs=0.2)


def test_it_learns_hundreds_of_categories():
    rng = np.random.default_rng(0)
    effects, shops = rng.normal(0, 10, 300), rng.integers(300, size=6000)
    model = taught(({"shop": f"s{i}"} for i in shops), effects[shops] + rng.normal(size=6000))
    answers = np.array([model.predict_one({"shop": f"s{i}"}) for i in range(300)])
    assert np.abs(answers - effects).mean() < 0.5


def test_wild_values_do_not_spoil_later_rows():
    x, y = streams("linear")
    y[[100, 700]], x[[300, 900], 0] = 1e12, -1e15
    assert progressive(x, y)[1][1000:].mean() < 0.86


def test_an_interval_widens_with_the_distance_from_the_last_row():
    walk = np.random.default_rng(0).normal(size=1000).cumsum()
    model = taught(({"t": t} for t in range(1000)), walk)
    near = model.explain_one({"t": 1000}).half_width
    assert model.explain_one({"t": 1100}).half_width > 2 * near
    assert model.explain_one({"t": 1000}, ahead=20).half_width > 2 * near


def test_a_target_that_creeps_is_not_promised_to_stay_put():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = np.sort(rng.lognormal(size=3000))
    model = taught(x[:2500, None], y[:2500])
    forecast = model.explain_one([0.0], ahead=300)
    assert abs(forecast.estimate - y[2799]) < forecast.half_width


@pytest.mark.parametrize("bad", [math.inf, -math.inf, 1e200, 10**400, [1.0], 1j])
def test_a_bad_row_is_refused_and_leaves_no_trace(bad):
    rows, y = mixed(200)
    model = taught(rows[:100], y[:100])
    with pytest.raises(RekwireError, match="load"):
        model.learn_one({"new": 1.0, **rows[100], "load": bad}, 1.0)
    for target in (bad, math.nan):
        with pytest.raises(RekwireError, match="y is"):
            model.learn_one({"new": 1.0, **rows[100]}, target)
    for x, target in zip(rows[100:], y[100:], strict=True):
        model.learn_one(x, target)
    assert pickle.dumps(model) == pickle.dumps(taught(rows, y))


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 60), (0, 1e-6), (1.7e18, 6e10), (-5, -1e-9)])
def test_offsets_and_units_do_not_matter(offset, unit):
    y = 0.01 * np.arange(500) + np.random.default_rng(0).normal(0, 0.1, 500)
    model = taught(({"t": offset + unit * i} for i in range(500)), y)
    assert model.predict_one({"t": offset + unit * 500}) == pytest.approx(5.0, abs=0.06)


def test_an_unseen_category_is_unknown_until_it_has_been_learned():
    rng = np.random.default_rng(0)
    model = taught([{"city": "A"}, {"city": "B"}] * 100, [1, 5] * 100 + rng.normal(0, 0.1, 200))
    assert model.predict_one({"city": "C"}) is None
    assert model.explain_one({"city": "C"}).reason == "unseen category: city"
    for _ in range(20):
        answer = model.predict_one({"city": "C"})
        assert answer is None or answer == pytest.approx(9, abs=1)
        model.learn_one({"city": "C"}, 9 + rng.normal(0, 0.1))
    assert model.predict_one({"city": "C"}) == pytest.approx(9, abs=0.3)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        ({"a": 0.5, "b": 0.5}, None),
        ({"a": 50.0, "b": 0.5}, "out of range: a"),
        ({"a": 5.5, "b": 5.5}, "out of range: b"),
        ({"a": 0.5, "b": 10.5}, "unfamiliar combination"),
        ({"a": 0.5}, "missing value: b"),
        ({"a": 0.5, "b": 0.5, "c": 1}, "unseen column: c"),
    ],
)
@pytest.mark.parametrize("ahead", [None, 1])
def test_it_says_why_it_declines(x, reason, ahead):
    rng = np.random.default_rng(0)
    points = rng.random((300, 2)) + 10 * rng.integers(2, size=(300, 1))
    model = taught(({"a": a, "b": b} for a, b in points), points[:, 0] + rng.normal(0, 0.1, 300))
    assert model.explain_one(x, ahead).reason == reason
    assert (model.predict_interval_one(x) is None) == (reason is not None)


@pytest.mark.parametrize("far", [30.0, 500.0])
def test_one_far_row_does_not_vouch_for_the_next(far):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 2000)
    x[[800, 1600]] = far
    y = x**1.5 + rng.normal(size=2000)
    answered, errors, widths = progressive(x[:, None], y)
    assert not answered[1600] or errors[1600] <= widths[1600]
    assert answered.mean() > 0.97
    assert taught(x[:1500, None], y[:1500]).explain_one([far]).reason == "out of range: 0"


def test_identifiers_that_recur_cost_no_answers():
    rng = np.random.default_rng(0)
    x, shares = rng.normal(size=16_000), rng.exponential(size=2500)
    planes = rng.choice(2500, len(x), p=shares / shares.sum())
    y = 3 * x + 0.5 * rng.normal(size=2500)[planes] + rng.normal(size=len(x))
    rows = [Column("x", "number", x), Column("plane", "category", 1.0 + 7919 * planes)]
    model = KwikRegressor()
    streamed = model.run([column.take(slice(14_000)) for column in rows], y[:14_000])
    scored = model.scorer.predict([column.take(slice(14_000, None)) for column in rows], 2000)
    for forecasts, truth in (streamed, y[:14_000]), (scored, y[14_000:]):
        assert forecasts.known.mean() > 0.98
        assert 0.93 < (np.abs(forecasts.estimates - truth) <= forecasts.half_widths).mean() < 0.97


def test_a_zoned_time_is_read_by_its_local_clock():
    start, zone = datetime.datetime(2024, 3, 20, tzinfo=datetime.UTC), ZoneInfo("Europe/Oslo")
    times = [(start + datetime.timedelta(hours=i)).astimezone(zone) for i in range(500)]
    y = [10.0 * (8 <= time.hour < 17) for time in times]
    zoned, naive = (
        taught(({"at": time.replace(tzinfo=info)} for time in times), y) for info in (zone, None)
    )
    np.testing.assert_equal(zoned.state(), naive.state())


def test_a_file_from_before_scoring_keeps_its_rules_for_reading_and_scores():
    old = taught(({"code": f"{i % 3}"} for i in range(90)), np.arange(90) % 3).state()
    del old["encoding"], old["sample"]
    (model := KwikRegressor()).restore(old)
    model = pickle.loads(pickle.dumps(model))
    assert model.predict_one({"code": "2"}) == pytest.approx(2, abs=0.01)
    assert model.predict_one({"code": "2.0"}) is None
    model.learn_one({"at": datetime.datetime.fromisoformat("1970-01-01T03:00+02:00")}, 0.0)
    assert model.state()["rows"][-1, -1] == 3600


def test_a_new_model_knows_nothing():
    assert KwikRegressor().explain_one({"a": 1}) == (0.0, math.inf, "too few rows")


@pytest.mark.parametrize("extra", [lambda i: {"id": f"row {i}"}, lambda i: {f"key {i}": 1.0}])
def test_something_new_in_every_row_costs_neither_answers_nor_memory(extra):
    model, rng, errors = KwikRegressor(), np.random.default_rng(0), []
    for i in range(3000):
        x = {"a": rng.normal(), **extra(i)}
        if (answer := model.predict_one(x)) is not None:
            errors.append(abs(answer - 2 * x["a"]))
        model.learn_one(x, 2 * x["a"] + rng.normal(0, 0.1))
    assert len(errors) > 2800
    assert np.mean(errors) < 0.03
    assert len(model.inputs) <= MAX_COLUMNS


def test_the_saved_size_stops_growing(monkeypatch):
    monkeypatch.setattr(scoring_settings, "MAX_ROWS", 5000)
    model, sizes = KwikRegressor(), []
    for part in range(3):
        ids = 1.0 + np.random.default_rng(part).integers(2**48, size=30_000)
        model.run([Column("id", "category", ids)], np.sin(ids))
        sizes.append(len(pickle.dumps(model)))
    assert sizes[2] < 1.01 * sizes[1] < 1.5e6
    assert np.histogram(model.state()["sample"]["positions"], 5)[0] == pytest.approx(1000, abs=20)


@pytest.mark.parametrize(("cut", "delay"), [(0, 0), (5, 0), (700, 0), (4500, 0), (150, 3)])
def test_a_saved_model_continues_bit_for_bit(cut, delay, tmp_path):
    rows, y = mixed(cut + (60 if delay else 600))
    models = [KwikRegressor(tolerance=0.4)]
    for i, x in enumerate(rows):
        forecasts = {model.explain_one(x) for model in models}
        assert len(forecasts) == 1
        if i == cut:
            rekwire.save(models[0], tmp_path / "model")
            models.append(rekwire.load(tmp_path / "model"))
        if i >= cut:
            models[1].explain_one({"load": 1e6, "other": "text"}, ahead=1)  # leaves no trace
        if i >= delay:
            for model, order in zip(models, (iter, reversed), strict=False):
                model.learn_one(dict(order(rows[i - delay].items())), y[i - delay])
    assert models[1].rows == len(rows) - delay


@pytest.mark.parametrize(("part", "field"), [("terms", "column"), ("state", "drift_terms")])
def test_a_cached_index_out_of_range_is_refused(part, field):
    model = taught(*mixed(50))
    cache = model.cache()
    cache[part][field] = cache[part][field] + 1000
    (fresh := KwikRegressor()).restore(model.state())
    with pytest.raises(RekwireError, match="disagrees"):
        fresh.restore_cache(cache)


@pytest.mark.parametrize(
    "name", ["linear", "heavy tails", "growing noise", "bursts", "flips", "walk", "counts"]
)
def test_without_its_cache_it_goes_on_with_honest_intervals(name):
    x, y = streams(name, 7000)
    shops = np.random.default_rng(2).integers(300, size=len(y))
    y = y + np.sin(shops)

    def run(model, rows):
        columns = [Column(str(i), "number", values[rows]) for i, values in enumerate(x.T)]
        columns.append(Column("shop", "category", 1.0 + 977 * shops[rows]))
        estimates, widths, reasons = model.run(columns, y[rows])
        errors = np.abs(estimates - y[rows])
        return (reasons == "").mean(), (errors <= widths).mean(), np.median(errors)

    model, rebuilt = KwikRegressor(), KwikRegressor()
    run(model, slice(6000))
    rebuilt.restore(model.state())
    kept = [{**it.state(), "categories": None} for it in (rebuilt, model)]
    np.testing.assert_equal(*kept)
    codes = [sorted(it.state()["categories"]["code"]) for it in (rebuilt, model)]
    assert codes[0] == codes[1]
    (answered, covered, error), (*_, usual) = (
        run(it, slice(6000, None)) for it in (rebuilt, model)
    )
    assert answered > 0.97
    assert 0.935 < covered < 0.98
    assert error < 1.15 * usual


def test_rows_at_once_equal_rows_one_by_one():
    x, y = streams("flips", 1500)
    model, errors = KwikRegressor(), []
    for row, target in zip(x, y, strict=True):
        errors.append(abs(model.explain_one(row).estimate - target))
        model.learn_one(row, target)
    assert errors == progressive(x, y)[1].tolist()


def test_editing_a_dict_between_predicting_and_learning_is_seen():
    rows, y = mixed(100)
    model, reused = KwikRegressor(), {}
    for x, target in zip(rows, y, strict=True):
        model.predict_one(reused)
        reused.update(x)
        model.learn_one(reused, target)
    assert model.explain_one(rows[0], 1) == taught(rows, y).explain_one(rows[0], 1)


@pytest.mark.parametrize("x", [[1.0], np.ones((1, 2)), "ab", None, dict.fromkeys(range(2000), 1.0)])
def test_a_row_of_the_wrong_form_is_refused(x):
    with pytest.raises(RekwireError, match=r"^x "):
        taught([[1.0, 2.0]], [3.0]).predict_one(x)


@pytest.mark.parametrize(
    "options",
    [{"tolerance": 0}, {"tolerance": math.nan}, {"confidence": 95}, {"confidence": 0.99999}],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(RekwireError, match=next(iter(options))):
        KwikRegressor(**options)


NUMBERS = st.floats(-1e99, 1e99) | st.integers(-3, 3)
VALUES = NUMBERS | st.none() | st.sampled_from("abc") | st.dates()
ROWS = st.tuples(st.dictionaries(st.sampled_from("xyz"), VALUES), NUMBERS)


@pytest.mark.filterwarnings("error")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=12), st.integers(0, 99))
def test_any_finite_rows_give_finite_estimates(rows, seed):
    model = KwikRegressor()
    for index in np.random.default_rng(seed).integers(len(rows), size=150):
        forecast = model.explain_one(rows[index][0])
        assert math.isfinite(forecast.estimate)
        assert forecast.half_width > 0
        model.learn_one(*rows[index])
    for x, _ in rows:
        for forecast in model.explain_one(x), model.explain_one(x, ahead=5):
            assert math.isfinite(forecast.estimate)
            assert forecast.half_width > 0
