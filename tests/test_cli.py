import io
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from experiments import houses
from linreg_jax.cli import main
from tests.oracles import lstsq, problem

X, Y = problem()
TABLE = pd.DataFrame(X, columns=list("abc")).assign(y=Y).to_csv(index=False)
PROGRAM = [sys.executable, "-m", "linreg_jax"]


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. Give its exit status, its output and its notes."""
    monkeypatch.setattr("linreg_jax.cli.runtime.trim_start_up", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["linreg-jax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "options", ["", "--exact", "--optimizer adam --alpha 0.1", "--scaling range", "--huber 50"]
)
def test_fit(cli, write, options):
    status, output, notes = cli("fit", write(TABLE), "--target", "y", "--json", *options.split())
    result = json.loads(output)
    assert (status, notes, result["rows"]) == (0, "", 60)
    assert list(result["coefficients"]) == ["intercept", "a", "b", "c"]
    assert_allclose(list(result["coefficients"].values()), lstsq(X, Y), rtol=1e-6)


def test_huber_and_a_quantile(cli, write, tmp_path):
    path, report = write("x,y\n0,1\n0,2\n0,90\n1,5\n1,7\n1,6\n"), tmp_path / "report.html"
    result = json.loads(cli("fit", path, "--target", "y", "--json", "--quantile", "0.5")[1])
    assert_allclose(list(result["coefficients"].values()), [2, 4])
    assert (result["loss"], result["r2"]) == ({"tau": 0.5}, None)
    _, output, _ = cli("fit", write(TABLE), "--target", "y", "--huber", "auto", "--report", report)
    for text in output, report.read_text("utf-8"):
        assert "Huber loss with delta" in text and "L-BFGS" in text and "R²" not in text


def test_the_course_exercise(cli, data):
    _, output, notes = cli("fit", data / "course/ex1data2.txt", "--target", "x3")
    assert all(text in output for text in (" 89598 ", " 139.2 ", " -8738 ", "converged"))
    output = cli("fit", data / "course/ex1data2.txt", "--target", "x3", "--json")[1]
    assert all(text in output for text in ("89597.9095", "139.210674", "-8738.01911"))
    assert "no header" in notes


def test_the_demo_shows_a_command_that_does_the_same(cli):
    status, output, notes = cli("demo")
    command = shlex.split(re.search("linreg-jax (fit .*)", output)[1])
    assert status == 0 and "Synthetic" in notes and output.endswith(cli(*command)[1])
    assert Path(houses.TABLE).read_text() == houses.as_csv()


def test_sweep(cli, write, tmp_path):
    arguments = "sweep", write(TABLE), "--target", "y", "--alphas", "0.0001,0.5,30"
    _, output, _ = cli(*arguments, "--plot", tmp_path / "sweep.png")
    assert re.findall(r"unfinished|converged|diverged", output) == [
        "unfinished",
        "converged",
        "diverged",
    ]
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    result = json.loads(cli(*arguments, "--json")[1], parse_constant=pytest.fail)
    least = np.mean((np.c_[np.ones(60), X] @ lstsq(X, Y) - Y) ** 2) / 2
    assert result["best_alpha"] == 0.5
    assert_allclose(result["runs"][1]["cost"], least)
    assert "Every α diverged" in cli(*arguments[:-1], "30,40,50")[1]


def test_a_fit_for_each_group(cli, write):
    table = pd.read_csv(io.StringIO(TABLE)).assign(g=["b", "a"] * 29 + ["c", "c"])
    arguments = "fit", write(table.to_csv(index=False)), "--target", "y", "--by", "g"
    _, output, notes = cli(*arguments, "--json")
    found = pd.DataFrame(json.loads(output, parse_constant=pytest.fail)).set_index("g")
    assert_allclose(found.loc["a", "coefficient"], lstsq(X[1:58:2], Y[1:58:2]))
    assert 'Marked 1 of 3 groups as too small, degenerate or otherwise in doubt: "c"' in notes
    assert "c: Too few rows" in cli(*arguments)[1]
    assert "--by fits many" in cli(*arguments, "--save", "model.json")[2]


def test_cross_validate(cli, write):
    _, output, _ = cli(
        "cross-validate", write(TABLE), "--target", "y", "--degree", "1,3", "--l2", "0,9", "--json"
    )
    assert json.loads(output)["best"] == {"degree": 1, "l2": 0}


def test_cross_validate_by_group_and_target(cli, write, tmp_path):
    table = pd.read_csv(io.StringIO(TABLE)).assign(day=np.arange(60) // 5, z=np.sin(np.arange(60)))
    options = "--target y --target z --l2 auto --groups day --forward --per-target --json --plot"
    path, picture = write(table.to_csv(index=False)), tmp_path / "path.png"
    best = json.loads(cli("cross-validate", path, *options.split(), picture)[1])["best"]
    keywords = {"groups": table["day"], "forward": True, "per_target": True}
    expected = lj.cross_validate(X, table[["y", "z"]].to_numpy(), l2="auto", **keywords).best
    assert best == {"l2": expected["l2"].tolist()} and picture.read_bytes().startswith(b"\x89PNG")


def test_predict_writes_one_row_for_each_input_row(cli, write, tmp_path):
    model, new = tmp_path / "model.json", write("c,b,a\n0,0,1\n0,,1\n1,0,0\n", "new.csv")
    cli("fit", write(TABLE), "--target", "y", "--save", model)
    theta, (_, output, notes) = lstsq(X, Y), cli("predict", model, new)
    expected = [theta[0] + theta[1], np.nan, theta[0] + theta[3]]
    assert_allclose(pd.read_csv(io.StringIO(output))["prediction"], expected)
    assert "1 row with a missing value" in notes
    cli("predict", model, new, "--interval", "prediction", "--output", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    assert_allclose((found["lower"] + found["upper"]) / 2, expected)


def test_no_name_becomes_a_formula_or_drives_the_terminal(cli, write, tmp_path):
    path = write(TABLE.replace("a,b,c", "=1+1,[red]b\x1b[2J,c;=2", 1))
    _, output, _ = cli(
        "fit", path, "--target", "=1+1", "--target", "c;=2", "--save", tmp_path / "m"
    )
    assert "[red]b\\x1b[2J" in output and "\x1b" not in output
    assert cli("predict", tmp_path / "m", path)[1].startswith(
        '"prediction =1+1","prediction c;=2"\n'
    )


def test_a_failed_run_leaves_the_output_and_none_replaces_an_input(cli, write, tmp_path):
    path, old = write(TABLE), write("old", "old")
    cli("fit", path, "--target", "y", "--save", tmp_path / "m")
    os.link(path, tmp_path / "alias")
    for arguments in (
        ["fit", path, "--target", "nothing", "--save", old],
        ["predict", tmp_path / "m", write(TABLE + "x,1,1,1\n", "bad.csv"), "--output", old],
        ["fit", path, "--target", "y", "--save", tmp_path / "alias"],
        ["fit", path, "--target", "y", "--save", old, "--report", old],
        ["sweep", path, "--target", "y", "--plot", path],
        ["predict", tmp_path / "m", path, "--output", tmp_path / "m"],
    ):
        assert cli(*arguments)[0] == 1
    assert (Path(path).read_text(), Path(old).read_text()) == (TABLE, "old")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nowhere.csv --target y", "no such file"),
        ("fit {} --target y --alpha 9", "largest stable α"),
        ("fit {} --target y --exact --alpha 1", "--exact"),
        ("fit {} --target y --quantile 90", "between 0 and 1"),
        ("fit {} --target y --huber big", "auto, or a number"),
        ("fit {} --target y --huber 1 --quantile 0.5", "Choose one"),
        ("fit {} --target y --encoding klingon", "not an encoding"),
        ("fit {} --target y --level 95", "between 0 and 1"),
        ("fit {} --target y --save nowhere/m.json", "cannot be written"),
        ("sweep {} --target y --alphas a,b", "--alphas"),
        ("predict {} {}", "not a saved model"),
    ],
)
def test_bad_input_gives_one_message(cli, write, arguments, message):
    status, output, notes = cli(*arguments.replace("{}", write(TABLE)).split())
    assert (status, output, notes.count("\n")) == (1, "", 1) and message in notes


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"JAX_COORDINATOR_ADDRESS": "127.0.0.1"}, "a host and a port"),
        ({"JAX_COORDINATOR_ADDRESS": "[::1]"}, "a host and a port"),
        ({"JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:http"}, "BIND_ADDRESS is"),
        ({"JAX_NUM_PROCESSES": "two"}, "whole number"),
        ({"JAX_NUM_PROCESSES": "2"}, "JAX_PROCESS_ID is not"),
        ({"SLURM_NTASKS": "2", "SLURM_PROCID": "2"}, "numbered from 0"),
    ],
)
def test_a_bad_launch_gives_one_message(cli, write, monkeypatch, variables, message):
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("it joined"))
    for name, value in ({"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1234"} | variables).items():
        monkeypatch.setenv(name, value)
    status, _, notes = cli("fit", write(TABLE), "--target", "y")
    assert (status, notes.count("\n")) == (1, 1) and message in notes


def test_a_port_that_is_taken_gives_one_message(cli, write, monkeypatch):
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("it joined"))
    monkeypatch.setenv("JAX_NUM_PROCESSES", "2")
    monkeypatch.setenv("JAX_PROCESS_ID", "0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for name in "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS":
            monkeypatch.setenv(name, f"127.0.0.1:{taken.getsockname()[1]}")
        status, _, notes = cli("fit", write(TABLE), "--target", "y")
    assert status == 1 and "Choose a free port" in notes


def test_only_files_are_patterns_on_windows(cli, write, tmp_path, monkeypatch):
    heading, *rows = TABLE.splitlines(keepends=True)
    for name, part in ("a1.csv", rows[:9]), ("a2.csv", rows[9:]), ("a[1].tab", rows), ("ab", []):
        write("".join([heading, *part]), name)
    write("", "a1.tab")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    for files in "a*.csv", "a[1].tab":
        result = json.loads(cli("fit", files, "--target", "y", "--feature", "a*b", "--json")[1])
        assert result["rows"] == 60 and list(result["coefficients"]) == ["intercept", "a*b"]


def test_a_busy_accelerator_is_left_alone(write):
    program = """
from jax.extend.backend import register_backend_factory
from linreg_jax.cli import main
register_backend_factory("busy", lambda: exit("opened"), priority=500, fail_quietly=False)
main()
"""
    command = [sys.executable, "-c", program, "fit", write(TABLE), "--target", "y"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"JAX_PLATFORMS": ""})
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")
def test_a_hang_up_leaves_no_draft_and_no_copy_of_the_input(tmp_path):
    lj.fit(X, Y).save(tmp_path / "m")
    program = "import signal, linreg_jax.cli as c; signal.signal(1, signal.SIG_DFL); c.main()"
    command = [sys.executable, "-c", program, "predict", tmp_path / "m", "-", "--output"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*command, tmp_path / "out"], stdin=-1, env=environment) as process:
        while len(list(tmp_path.glob("*linreg-jax-*"))) < 2 and process.poll() is None:
            time.sleep(0.02)
        time.sleep(0.05)
        process.send_signal(signal.SIGHUP)
        assert process.wait(timeout=60) == 129
    assert os.listdir(tmp_path) == ["m"]


def test_help_and_version_load_no_jax():
    for option in "--help", "--version":
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *PROGRAM[1:], option],
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "linreg-jax" in done.stdout
        assert not re.search(r"\| +(jax|numpy|pyarrow)\n", done.stderr)


def test_standard_input_a_report_and_a_closed_pipe(write, tmp_path):
    command = [
        *PROGRAM,
        "fit",
        "-",
        "--target",
        "y",
        "--exact",
        "--save",
        tmp_path / "m",
        "--report",
        tmp_path / "r",
    ]
    done = subprocess.run(command, input=TABLE.encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"60 rows" in done.stdout
    assert "Residuals" in (tmp_path / "r").read_text("utf-8")

    many = write("a,b,c\n" + "0.1,0.2,0.3\n" * 100_000)
    with subprocess.Popen(
        [*PROGRAM, "predict", tmp_path / "m", many], stdout=-1, stderr=-1
    ) as process:
        assert process.stdout.readline() == b"prediction\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_on_a_terminal_and_ctrl_c(write):
    ours, theirs = os.openpty()
    # A test runner in the background ignores Ctrl-C, and its children would too.
    program = (
        "import signal, linreg_jax.cli as c; signal.signal(2, signal.default_int_handler); c.main()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "fit",
        write(TABLE),
        "--target",
        "y",
        "--alpha",
        "1e-9",
        "--steps",
        "99999999",
    ]
    environment = os.environ | {"TERM": "xterm"}

    with subprocess.Popen(command, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        while b"Descending: step" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    assert b"Traceback" not in os.read(ours, 1 << 16)


def test_a_table_to_take_away_a_score_and_ids_carried_through(cli, write, tmp_path):
    ids = ["007", "=1+1", "a,b", "12345678901234567890", "-5"]
    table = pd.DataFrame({"a": X[:, 0], "y": abs(Y), "id": ids * 12, "code": ["007", "1.50"] * 30})
    path, saved, out = write(table.to_csv(index=False)), tmp_path / "m", tmp_path / "out.csv"
    arguments = "--target", "log(y)", "--feature", "a", "--cluster", "id"
    assert "clustered error" in cli("fit", path, *arguments, "--save", saved, "--table", out)[1]
    model = lj.load(saved)
    assert_allclose(pd.read_csv(out)["stderr"], model.stderr, 1e-14)
    assert json.loads(cli("evaluate", saved, path, "--json")[1])["r2"] == pytest.approx(model.r2)
    assert "log(y)" in cli("evaluate", saved, path)[1]
    notes = cli("predict", saved, path, "--keep", "ID", "--keep", "code", "--output", out)[2]
    assert "of log(y), not of y" in notes
    written = pd.read_csv(out, dtype={"ID": str, "code": str})
    assert list(written["ID"][:5]) == ["007", "'=1+1", *ids[2:]]
    assert list(written["code"]) == list(table["code"])
    assert_allclose(written["prediction"], model.theta[0] + model.theta[1] * X[:, 0])


def test_a_second_value_never_replaces_the_first(cli, write):
    code, _, errors = cli("cross-validate", write(TABLE), "--target", "y", "--l2", 1, "--l2", 2)
    assert code and "--l2 is given 2 times. Put commas" in errors
