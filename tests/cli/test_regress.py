import csv
import datetime
import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import typer
from pyarrow import parquet
from typer.testing import CliRunner

from rekwire import KwikRegressor, RekwireError
from rekwire.cli.regress import regress

app = typer.Typer()
app.command()(regress)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(count=200):
    rng = np.random.default_rng(0)
    return [
        {
            "day": datetime.date(2024, 1, 1) + datetime.timedelta(i),
            "city": ("Oslo", "Tromsø", "NA")[i % 3],
            "load": (load := round(rng.uniform(500, 3000), 2)),
            "y": round(load / 100 + i % 3 + rng.normal(0, 0.1), 3),
        }
        for i in range(count)
    ]


def lines(count=200):
    return ["day,city,load,y", *(",".join(map(str, row.values())) for row in records(count))]


def command(*arguments):
    result = CliRunner().invoke(app, [*arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run(content, *options, name="data.csv"):
    if content is not None:
        Path(name).write_bytes(
            content if isinstance(content, bytes) else "\n".join(content).encode()
        )
    return json.loads(command(name, "--target", "y", "--json", "--out", "out.csv", *options))


def written(*names):
    with Path("out.csv").open(encoding="utf-8") as file:
        return [[row[name] for name in names] for row in csv.DictReader(file)]


def test_it_predicts_each_row_as_the_library_does_before_learning_it():
    result, model, errors = run(lines()), KwikRegressor(), []
    for x, (answer, reason) in zip(records(), written("prediction", "reason"), strict=True):
        y = x.pop("y")
        assert (float(answer) if answer else None) == model.predict_one(x)
        assert (reason or None) == model.explain_one(x).reason
        errors += [abs(float(answer) - y)] if answer else []
        model.learn_one(x, y)
    assert result["inputs"] == {"day": "time", "city": "category", "load": "number"}
    assert result["share_answered"] == len(errors) / 200 > 0.8
    assert result["mae"] == pytest.approx(np.mean(errors))
    assert result["rmse"] == pytest.approx(np.mean(np.square(errors)) ** 0.5)
    bands = [list(map(float, row)) for row in written("low", "actual", "high") if row[0]]
    assert result["coverage"] == pytest.approx(
        np.mean([low <= y <= high for low, y, high in bands])
    )


def european(rows):
    return [row.replace(",", ";").replace(".", ",") for row in rows]


def restyled(day="{}", load="{}"):
    return ["day,city,load,y"] + [
        f'{day.format(r["day"])},{r["city"]},"{load.format(r["load"])}",{r["y"]}' for r in records()
    ]


FORMS = {
    "spreadsheet": (
        ["\ufeffPlant 7 export", "", *european(lines())],
        "--skip-lines 2 --delimiter ; --decimal ,",
        "skip-lines",
    ),
    "semicolons": ([row.replace(",", ";") for row in lines()], "--delimiter ;", "--delimiter ';'"),
    "thousands": (restyled(load="{:,}"), "--thousands ,", "line 2: '2,092.4'.*--thousands"),
    "day first": (restyled(day="{:%d/%m/%Y}"), "--date-format %d/%m/%Y", "line 2.*--date-format"),
    "month names": (restyled(day="{:%d-%b-%y}"), "--date-format %d-%b-%y", "--date-format"),
    "cp1252": (
        "\n".join(lines()).encode("cp1252"),
        "--encoding cp1252",
        "line 3: not utf-8.*--encoding",
    ),
    "utf-16": ("\n".join(lines()).encode("utf-16"), "--encoding utf-16", "--encoding"),
    "windows": (("\ufeff" + "\r\n".join(lines()) + "\r\n,,,\r\n\r\n").encode(), "", None),
    "padded": ([row.replace(",", " , ") for row in lines()], "", None),
    "midnight": (restyled(day="{:%Y/%m/%d} 01:00:00+01:00"), "", None),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_read_right_or_the_error_names_the_option(form):
    content, options, message = FORMS[form]
    run(lines())
    expected = written("actual", "prediction", "reason")
    run(content, *options.split())
    assert written("actual", "prediction", "reason") == expected
    if message:
        with pytest.raises(RekwireError, match=message):
            run(content)


def test_a_decimal_comma_is_never_a_category():
    with pytest.raises(RekwireError, match=r"line 2: '1,5' in column 'x'.*--decimal"):
        run(["x;y", "1,5;3", "2,5;4"], "--delimiter", ";")


def test_a_point_that_may_separate_thousands_needs_an_option():
    content = ["x;y", "1;987", "2;1.234"]
    with pytest.raises(RekwireError, match=r"line 3.*--thousands"):
        run(content, "--delimiter", ";")
    run(content, "--delimiter", ";", "--decimal", ",", "--thousands", ".")
    assert written("actual") == [["987"], ["1234"]]


def test_an_accent_is_one_category_however_it_is_composed():
    run([row.replace("ø", "\u00e9") for row in lines()] + ["2024-07-19,Tromse\u0301,900,"])
    assert float(written("prediction")[-1][0]) == pytest.approx(10, abs=0.3)


def test_parquet_and_gzip_give_the_same_result():
    expected = run(lines())
    parquet.write_table(pa.Table.from_pylist(records()), "data.parquet")
    assert run(None, name="data.parquet") == expected
    assert run(gzip.compress("\n".join(lines()).encode()), name="data.csv.gz") == expected


def test_rows_that_cannot_be_learned_are_counted_and_leave_no_trace():
    run(lines())
    expected = written("prediction")[100:]
    odd = ["2024-04-10,Oslo,nan,1", "2024-04-10,Oslo,900,inf", "", "2024-04-10,Oslo,900,"]
    result = run(lines()[:101] + odd + lines()[101:])
    counts = [result[key] for key in ("rows", "skipped", "predicted_only", "blank_lines")]
    assert counts == [203, 2, 1, 1]
    assert written("prediction")[103:] == expected
    assert written("line", "reason")[100:103] == [
        ["102", "skipped: load is not finite"],
        ["103", "skipped: y is not finite"],
        ["105", ""],
    ]
    assert float(written("prediction")[102][0]) == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize("bad", ["a,oops,1", "a,1", "a,1,2,3"])
def test_line_numbers_hold_past_blank_lines_quoted_breaks_and_blocks(bad):
    filler = [f"{'a' * 300},{i % 9},{i % 7}" for i in range(8000)]
    content = ["note,x,y", '"two\nlines",1,2', "", " ", *filler, bad, "a,1,2", bad]
    with pytest.raises(RekwireError, match="line 8006: "):
        run(content)
    result = run(content, "--skip-bad-rows")
    assert [row["line"] for row in result["first_skipped"]] == [8006, 8008]
    assert written("line") == [[str(line)] for line in (2, *range(6, 8009))]


def test_a_saved_model_continues_on_the_next_file():
    run(lines(), "--tolerance", "1")
    expected = written("prediction", "low")[120:]
    run(lines()[:121], "--tolerance", "1", "--save", "model")
    run(lines()[:1] + lines()[121:], "--load", "model", "--save", "model")
    assert written("prediction", "low") == expected
    with pytest.raises(RekwireError, match="--tolerance"):
        run(lines(), "--load", "model", "--tolerance", "2")
    with pytest.raises(RekwireError, match="--target"):
        command("data.csv", "--target", "load", "--load", "model")


def test_an_identifier_column_does_not_make_rows_unknown():
    result = run([f"id,{lines()[0]}"] + [f"u{i},{row}" for i, row in enumerate(lines(500)[1:])])
    assert result["share_answered"] > 0.9
    assert result["mae"] < 0.12


def test_no_error_is_reported_without_answers():
    run(lines())
    text = command("data.csv", "--target", "y", "--tolerance", "1e-6")
    assert "Answered   0.0%" in text
    assert "MAE" not in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (["a,b", "1,2"], "no column 'y'. Columns found: 'a', 'b'"),
        (["x,y", ""], "no rows"),
        (b"", "Empty"),
        (["x,y", "a" * 3_000_000 + ",1"], "limit of 1 MiB"),
        (["x,x,y", "1,2,3"], "2 columns named 'x'"),
        (["x,y", "$5,1", "$6,2"], "line 2.*symbols"),
        (["x,y", "1,high"], "line 2: 'high' in column 'y'"),
        (["y,x", "1,a", '2,"b', "3,c", "4,d"], "line 3: a quote"),
        (bytes(range(256)) * 9, "data.csv"),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(content, message):
    with pytest.raises(RekwireError, match=message):
        run(content)
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize("option", ["--out", "--save"])
@pytest.mark.parametrize("name", ["data.csv", "link.csv", "missing/../data.csv"])
def test_the_input_is_never_overwritten(option, name):
    run(lines())
    Path("link.csv").symlink_to("data.csv")
    with pytest.raises(RekwireError, match="overwrite the input"):
        command("data.csv", "--target", "y", option, name)
    assert Path("data.csv").read_text("utf-8").splitlines() == lines()


def test_other_files_are_not_written_over_and_ignored_columns_stay_ignored():
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("\n".join(lines()), "utf-8")

    def run(*options):
        arguments = ["a.csv", "--target", "y", "--json", *options]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    run("--ignore", "load", "--save", "model", "--out", "p.csv")
    before = Path("model").read_bytes(), Path("b.csv").read_bytes()
    for options in (
        ("--save", "model"),
        ("--out", "b.csv"),
        ("--save", "b.csv", "--load", "model"),
    ):
        with pytest.raises(RekwireError, match="would replace"):
            run(*options)
    assert (Path("model").read_bytes(), Path("b.csv").read_bytes()) == before
    assert "load" not in run("--load", "model", "--save", "model", "--out", "p.csv")["inputs"]
