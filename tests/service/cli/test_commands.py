"""The commands that talk to a server."""

import csv
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_digits

from modelkiln.service.cli.options import parse_list, parse_pairs
from modelkiln.service.cli.publish import _parse_values
from support.service import ENDLESS, MODELKILN, free_port, npz

ESCAPE = "\x1b]0;owned\x07"
MARKUP = "[/bold][red]:smile:"


def write_line(name, slope, start=0):
    Path(name).write_text("x,y\n" + "".join(f"{x},{slope * x}\n" for x in range(start, start + 40)))


def rows_of(result):
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))


@contextmanager
def in_terminal(*arguments):
    """The process, and a function that reads its screen up to a pattern or to the end."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    process = subprocess.Popen(
        [MODELKILN, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)

    def read(until="(?!)"):
        seen = b""
        with suppress(OSError):
            while not re.search(until.encode(), seen) and (chunk := os.read(ours, 65536)):
                seen += chunk
        return seen.decode(errors="replace")

    try:
        yield process, read
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_help_loads_no_heavy_library():
    code = "import sys, modelkiln.service.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "typer" in loaded.split()
    assert not {"httpx", "numpy", "pydantic", "fastapi", "sqlalchemy"} & set(loaded.split())


def test_a_models_whole_life(run):
    def at_ten(model):
        return round(float(rows_of(run(f"predict - -m {model}", stdin="x\n10\n"))[1][0]))

    train = "train --model cli-life --target y --algorithm least_squares"
    write_line("a.csv", 2)
    first = run(train, "a.csv").stdout
    assert re.search(r"cli-life:1 by least_squares, succeeded.*\nr2 +1 +1 .*Live", first, re.DOTALL)

    write_line("b.csv", 2, start=40)
    run("datasets upload b.csv --name cli-b")
    assert "cli-b" in run("datasets").stdout
    gated = run(f"{train} --dataset cli-b -p ridge=1000 --promote if_better --require-live", code=6)
    assert "modelkiln models promote cli-life:2" in gated.stdout
    assert at_ten("cli-life") == 20
    run("models alias cli-life:2 staging")
    assert json.loads(run("models promote cli-life@staging --json").stdout)["aliases"]["live"] == 2
    assert at_ten("cli-life") == at_ten("cli-life:2") != 20
    assert "nothing was changed" in run("models rollback cli-life --from 1", code=1).stderr
    assert run("models rollback cli-life --from 2").stdout == "cli-life: live is 1, staging is 2.\n"
    assert re.search(r"2 +staging +least_squares +rmse", run("models versions cli-life").stdout)
    assert re.search(r"inputs +x \(number\)", run("models show cli-life").stdout)

    run("models export cli-life")
    run("import cli-life-1.onnx --model cli-copy")
    assert at_ten("cli-copy") == 20
    run("import - -m cli-copy", stdin=Path("cli-life-1.onnx").read_bytes())
    assert at_ten("cli-copy:2") == 20
    run("models export cli-life -o line.pkl")
    assert Path("line.pkl").read_bytes().startswith(b"\x80")
    run("models export cli-life -o line.onnx --format pickle", code=2)

    latest = json.loads(run("jobs --limit 1 --json").stdout)["items"][0]
    assert "cli-life:3 by least_squares, succeeded" in run("jobs retry", latest["id"]).stdout

    assert "--yes" in run("models delete cli-life", code=2).stderr
    assert "staging" in run("models delete cli-life:2 --yes", code=1).stderr
    run("models unalias cli-life staging")
    run("models delete cli-life:2 --yes")
    run("models delete cli-life --yes")
    run("datasets delete cli-b --yes")
    names = {model["name"] for model in json.loads(run("models --json").stdout)["items"]}
    assert names & {"cli-life", "cli-copy"} == {"cli-copy"}


def test_training_shows_its_loss_and_outlives_an_interrupt(run):
    Path("rows.json").write_text(json.dumps(ENDLESS["rows"]))
    command = "train rows.json -m cli-endless -t y -a lms --params"
    with in_terminal(*command.split(), json.dumps(ENDLESS["params"])) as (process, read):
        try:
            assert re.search(r"%.*loss \d", read(until=r"loss \d"))
            process.send_signal(signal.SIGINT)
            last_words = read()
        finally:
            job = json.loads(run("jobs --limit 1 --json").stdout)["items"][0]
            run("jobs cancel", job["id"])
        assert process.wait() == 130
    assert job["status"] == "running"
    assert f"modelkiln jobs watch {job['id']}" in last_words
    assert "was cancelled" in run("jobs watch", job["id"], code=5).stderr
    assert re.search(f"{job['id']} +cancelled +cli-endless", run("jobs").stdout)


def test_users_text_stays_text(run):
    labels = [f"={MARKUP}", f"a{ESCAPE}b"]
    Path("odd.json").write_text(json.dumps([{MARKUP + ESCAPE: x, "y": labels[x > 4]} for x in range(10)]))
    screens = [
        run("train odd.json -m cli-odd -t y -a logistic").output,
        run("models show cli-odd").output,
        run("datasets upload odd.json").output,
        run("train odd.json -m cli-odd -t", ESCAPE + "[/]", code=1).output,
    ]
    with in_terminal("predict", "odd.json", "-m", "cli-odd") as (_, read):
        screens.append(read())
    assert not [screen for screen in screens if ESCAPE[:2] in screen]
    assert all(MARKUP in screen for screen in (screens[1], screens[2], screens[4]))
    assert r"a\x1b]0;owned\x07b" in screens[4]
    for flags in "", "--piece-rows 4":
        rows = rows_of(run(f"predict odd.json -m cli-odd --keep y {flags}"))
        assert (rows[1][:2], rows[-1][:2]) == ([f"'={MARKUP}"] * 2, [labels[1]] * 2)


def test_samples_come_as_csv_or_png(run):
    digits = load_digits()
    Path("digits.npz").write_bytes(npz(x=digits.images[:200], y=digits.target[:200]))
    run("train digits.npz -m cli-drawn -a naive_bayes")
    run("sample -m cli-drawn -n 4 -o drawn.PNG")
    with Image.open("drawn.PNG") as grid:
        assert (grid.format, grid.size) == ("PNG", (144, 144))
    first = run("sample -m cli-drawn -n 3 --label 7")
    assert [row[-1] for row in rows_of(first)] == ["label", "7", "7", "7"]
    seed = re.search(r"--seed \d+", first.stderr)[0]
    assert run(f"sample -m cli-drawn -n 3 --label 7 {seed}").stdout == first.stdout


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("predict absent.csv -m plane", 2, "absent.csv: No such file"),
        ("predict . -m plane", 2, "is a folder"),
        ("predict a.csv -m plane -o absent/b.csv", 2, "absent: No such folder"),
        ("predict a.csv -m plane -o b.xlsx", 2, "ends in .csv or .json"),
        ("predict a.csv -m plane -o a.csv", 1, "lacks 'x0', 'x1', 'x2'"),
        ("predict a.csv -m plain", 1, "Did you mean 'plane'"),
        ("project a.csv -m plane --piece-rows 5", 1, "cannot project"),
        ("train -m m", 2, "Name the data once"),
        ("train a.csv -m m -t z", 1, "no column 'z'"),
        ("train a.csv -m m -p C", 2, "NAME=VALUE"),
        ("train a.csv -m m --image-shape 28", 2, "28x28"),
        ("train a.csv -m m -t y -a lms -p learning_rate=1e6", 5, "diverge"),
        ("models promote plane", 2, "Say which version"),
        ("models show plane@staging", 1, "no alias 'staging'"),
        ("models --url ftp://127.0.0.1", 2, "not the service's address"),
        (f"models --url 127.0.0.1:{free_port()}", 3, "modelkiln serve"),
    ],
    ids=lambda value: re.sub(r":\d+$", "", str(value)),
)
def test_a_mistake_gets_a_message_and_costs_nothing(run, plane, command, code, words):
    write_line("a.csv", 2)
    before = Path("a.csv").read_bytes()
    result = run(command, code=code)
    assert words in result.stderr
    assert result.stdout == ""
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("a.csv", before)]


def test_options_are_read_as_they_are_typed():
    typed = ["C=1e3", "kernel = rbf", "hidden=[8, 8]", "whiten=True", "rate=.5", '{"a": "b=c"}']
    assert parse_pairs(typed, "") == {
        "C": 1000,
        "kernel": "rbf",
        "hidden": [8, 8],
        "whiten": True,
        "rate": 0.5,
        "a": "b=c",
    }
    assert parse_list(["a, b", "2020", '["c, d"]']) == ["a", "b", "2020", "c, d"]
    grids = ["1,10", "[1,10]", "[8],[8,8]", "rbf, poly", "3"]
    assert list(map(_parse_values, grids)) == [[1, 10], [1, 10], [[8], [8, 8]], ["rbf", "poly"], [3]]


def test_a_second_version_is_tried_and_judged(run, api):
    for slope in 1, 2:
        rows = [{"x": x, "y": slope * x} for x in range(5)]
        api.train(model="cli-live", rows=rows, algorithm="least_squares", target="y", promote="never")
    Path("month.csv").write_text("who,x,y\n" + "".join(f"0{x},{x},{2 * x}\n" for x in range(40)))
    run("models promote cli-live:1")
    assert (
        "live is 1 (canary 2 on 0%, shadow 2)"
        in run("models trial cli-live --canary 2 --share 0 --shadow 2").stdout
    )
    run("predict month.csv -m cli-live --id who --no-monitor")
    assert "0 matched, 40 unmatched" in run("models outcomes cli-live month.csv --id who").stdout
    run("predict month.csv -m cli-live --id who")
    assert "40 matched, 0 unmatched" in run("models outcomes cli-live month.csv --id who").stdout
    assert "on 40 outcomes" in run("models performance cli-live --period month").stdout
    assert "Version 2 is better" in run("models compare cli-live:2").stdout
    assert json.loads(run("models trial cli-live --json").stdout)["trials"] == {}


def test_score_writes_its_result_at_once_or_later(run):
    write_line("line.csv", 2)
    run("train line.csv -m scored-line -t y -a least_squares")
    Path("new.csv").write_text("x\n1\nsoon\n3\n")
    assert "In row 1, column 'x'" in run("score new.csv -m scored-line", code=5).stderr
    header, *rows = rows_of(run("score new.csv -m scored-line --on-error skip"))
    assert header == ["prediction", "error"]
    assert [(bool(answer), bool(error)) for answer, error in rows] == [(1, 0), (0, 1), (1, 0)]
    job = json.loads(run("score line.csv -m scored-line --no-wait --json").stdout)["id"]
    run(f"jobs watch {job}")
    run(f"jobs result {job} -o scored.xlsx", code=2)
    run(f"jobs result {job} -o scored.parquet")
    assert Path("scored.parquet").read_bytes().startswith(b"PAR1")
