"""The jobs that start from a file, timed as whole processes."""

import functools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from experiments.results import Result, new_figure
from experiments.timing.harness import Answer, Contest, Job
from experiments.timing.inputs import problem

_FEATURES = 20
_BLOCK_ROWS = 100_000
_CSV_ROW_BYTES = 412
_PARQUET_ROW_BYTES = 168

# A small parent, because a child's peak starts from the memory of the process that forked it.
_WATCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""
_FIT = """
import sys, {library} as frames
from sklearn.linear_model import Ridge
table = frames.read_{kind}(sys.argv[1])
x = table[[name for name in table.columns if name != "y"]]
model = Ridge(alpha=1e-6, solver="cholesky").fit(x, table["y"])
print([float(model.intercept_), *model.coef_.tolist()])
"""
_PREDICT = """
import sys, json, pandas
theta = json.load(open(sys.argv[1]))["theta"][0]
predictions = pandas.read_csv(sys.argv[2]).drop(columns="y") @ theta[1:] + theta[0]
predictions.rename("prediction").to_csv(sys.argv[3], index=False)
"""
# The floors: Arrow alone, which takes every cell for a plain number and checks nothing.
_BARE_READ = """
import sys, jax, pyarrow.csv
jax.jit(lambda: 0)()
pyarrow.csv.read_csv(sys.argv[1])
"""
_BARE_PREDICT = """
import sys, json, pyarrow.csv
intercept, *slopes = json.load(open(sys.argv[1]))["theta"][0]
table = pyarrow.csv.read_csv(sys.argv[2])
predictions = intercept + sum(s * column.to_numpy() for s, column in zip(slopes, table.columns))
pyarrow.csv.write_csv(pyarrow.table({"prediction": predictions}), sys.argv[3])
"""
_WITHOUT_PANDAS = """
import sys
class WithoutPandas:  # which Arrow would load
    def find_spec(name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, WithoutPandas)
"""


def write_table(path: Path, rows: int, features: int = _FEATURES, seed: int = 0) -> Path:
    names = [*(f"x{j}" for j in range(features)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    open_writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with open_writer(path, schema) as writer:
        for start in range(0, rows, _BLOCK_ROWS):
            x, y = problem(min(_BLOCK_ROWS, rows - start), features, seed=seed * 10**9 + start)
            writer.write_table(pa.table([*x.T, y], schema=schema))
    return path


def run_python(*arguments: Any) -> tuple[str, int]:
    command = [sys.executable, "-S", "-c", _WATCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout, int(done.stderr.split()[-1]) * (1 if sys.platform == "darwin" else 1024)


def _our_fit(*arguments: Any) -> Answer:
    output, peak = run_python("-m", "linreg_jax", "fit", *arguments, "--target", "y", "--json")
    return Answer(list(json.loads(output)["coefficients"].values()), peak)


def _script(library: str, path: Path) -> Answer:
    output, peak = run_python("-c", _FIT.format(library=library, kind=path.suffix[1:]), path)
    return Answer(json.loads(output), peak)


def _bare(script: str, *arguments: Any) -> None:
    run_python("-c", _WITHOUT_PANDAS + script, *arguments)


def jobs(folder: Path, size: float) -> list[Job]:
    def fit(name: str, rows: int, features: int = _FEATURES) -> Contest:
        path = write_table(folder / name, rows, features)
        return Contest(
            lambda: _our_fit(path),
            {"pandas + Ridge": lambda: _script("pandas", path)},
            also={"Polars + Ridge": lambda: _script("polars", path)},
            floor=(lambda: _bare(_BARE_READ, path)) if path.suffix == ".csv" else None,
        )

    def report(rows: int) -> Contest:
        path = write_table(folder / "a.csv", rows)
        return Contest(
            lambda: _our_fit(path, "--report", folder / "report.html"),
            {"our fit alone": lambda: _our_fit(path)},
        )

    def predict(rows: int) -> Contest:
        path, model, output = (
            write_table(folder / "a.csv", rows),
            folder / "m.json",
            folder / "p.csv",
        )
        _our_fit(path, "--save", model)

        def answer(*arguments: Any) -> Answer:
            peak = run_python(*arguments)[1]
            return Answer(np.loadtxt(output, skiprows=1, max_rows=100), peak)

        return Contest(
            lambda: answer("-m", "linreg_jax", "predict", model, path, "--output", output),
            {"pandas": lambda: answer("-c", _PREDICT, model, path, output)},
            floor=lambda: _bare(_BARE_PREDICT, model, path, output),
        )

    rows, job = max(100, int(size * 1e9 / _CSV_ROW_BYTES)), functools.partial
    return [
        Job("linreg-jax fit, 1 GB CSV", 2, job(fit, "a.csv", rows)),
        Job("linreg-jax fit, 47 rows", 1, job(fit, "a.csv", 47, 2)),
        Job("linreg-jax fit, 400 MB Parquet", None, job(fit, "a.parquet", rows)),
        Job("linreg-jax fit --report, 2,000 rows", None, job(report, 2000)),
        Job("linreg-jax fit --report, 250 MB CSV", None, job(report, rows // 4)),
        Job("linreg-jax predict, 250 MB CSV", 2, job(predict, rows // 4)),
    ]


def _timed_fit(arguments: list[Any]) -> tuple[float, int]:
    start, answer = time.perf_counter(), _our_fit(*arguments)
    return time.perf_counter() - start, answer.peak_bytes


def _measured(model: str, files: list[Path], rows: int, *options: str) -> dict[str, Any]:
    runs = [_timed_fit([*files, *options]) for _ in range(1 if "--huber" in options else 3)]
    return {
        "format": files[0].suffix[1:],
        "model": model,
        "rows": f"{rows:,}",
        "GB": round(sum(file.stat().st_size for file in files) / 1e9, 2),
        "seconds": round(statistics.median(seconds for seconds, _ in runs), 2),
        "peak MB": round(max(peak for _, peak in runs) / 1e6),
    }


def _write_panel(path: Path, rows: int) -> Path:
    """Give each id about ten rows, scattered through the file."""
    names = ["id", *(f"x{j}" for j in range(10)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()) | {"id": pa.int64()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, _BLOCK_ROWS):
            x, y = problem(min(_BLOCK_ROWS, rows - start), 10, seed=start)
            ids = np.random.default_rng(start).integers(0, rows // 10, len(y))
            writer.write_table(pa.table([ids, *x.T, y + np.sin(ids)], schema=schema))
    return path


def scale(folder: Path, size: float) -> Result:
    """Fit a few rows, one file, and ten of over 5 GB in all, to show how time and memory grow."""
    rows: list[dict[str, Any]] = []
    for kind, row_bytes in ("csv", _CSV_ROW_BYTES), ("parquet", _PARQUET_ROW_BYTES):
        count = max(100, int(size * 5.2e8 / row_bytes))
        files = [write_table(folder / f"{i}.{kind}", count, seed=i) for i in range(10)]
        tiny = write_table(folder / f"tiny.{kind}", 100)
        os.sync()  # or writing the files out would slow the first runs
        plain, huber = (), ("--huber", "auto")
        for used, total, options in (
            ([tiny], 100, plain),
            (files[:1], count, plain),
            (files, 10 * count, plain),
            (files, 10 * count, huber),
        ):
            rows.append(_measured("Huber" if options else "squared", used, total, *options))
        for file in files:
            file.unlink()
    for total in int(size * 2e6), int(size * 2e7):
        path = _write_panel(folder / "panel.parquet", total)
        rows.append(
            _measured(
                "10 features, a tenth as many levels absorbed", [path], total, "--absorb", "id"
            )
        )
    figure = new_figure(9, 3.5)
    for ax, measure in zip(figure.subplots(1, 2), ("seconds", "peak MB"), strict=True):
        for pair in rows[:3], rows[4:7]:
            ax.plot(
                *([row[key] for row in pair] for key in ("GB", measure)),
                "o-",
                label=pair[0]["format"],
            )
        ax.set(
            xlabel="GB on disk", ylabel=measure, ylim=(0, 1.15 * ax.get_ylim()[1]), xlim=(0, None)
        )
        ax.legend(frameon=False)
    return Result(rows, figure)
