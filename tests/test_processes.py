"""Real processes of jax.distributed, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import lstsq, problem

X, Y = problem(400, 2)
FRAME = pd.DataFrame({"x": X[:, 0], "g": list("bc") * 190 + ["a"] * 20, "y": Y})
THETA = lstsq(np.c_[X[:, 0], FRAME["g"] == "b", FRAME["g"] == "c"], Y)
START = """
import json, os, sys, time, jax, numpy as np, linreg_jax as lj
from linreg_jax.solvers import any_loss, quantile
from linreg_jax.sources import hosts
from linreg_jax.sources.dispatch import open_source
from tests.oracles import problem
me, count = int(os.environ["JAX_PROCESS_ID"]), int(os.environ["JAX_NUM_PROCESSES"])
jax.config.update("jax_num_cpu_devices", me + 1)
jax.distributed.initialize(None, count, me, cluster_detection_method="deactivate")
x, y = problem(400, 2)
"""
OPEN_MPI_5 = "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"


def launch(*commands, names=("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"), stdin=""):
    """Run one Python command in each process. Give each one's exit status, output and errors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = os.environ | {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        names[0]: str(len(commands)),
        "JAX_PLATFORMS": "cpu",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = []
    for i, command in enumerate(commands):
        reader, writer = os.pipe()
        with open(writer, "w") as pipe:
            pipe.write(stdin)
        environment = shared | {names[1]: str(i)}
        processes.append(
            subprocess.Popen([sys.executable, *command], env=environment, stdin=reader, **pipes)
        )
        os.close(reader)
    try:
        outputs = [process.communicate(timeout=150) for process in processes]
        return [(p.returncode, *output) for p, output in zip(processes, outputs, strict=True)]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture
def command(write, tmp_path):
    files = [
        write(part.to_csv(index=False), f"{i}.csv")
        for i, part in enumerate([FRAME[:370], FRAME[370:]])
    ]
    return [
        "-m",
        "linreg_jax",
        "fit",
        "--target",
        "y",
        "--json",
        "--save",
        str(tmp_path / "model"),
        *files,
    ]


def test_uneven_shares_a_level_in_one_and_a_process_with_no_rows(command, tmp_path):
    *start, first, second = command
    (tmp_path / "mount").mkdir()
    results = launch(
        [*start, first, "-"],
        [*start, "-", os.path.relpath(first)],
        [*start, shutil.copy(first, tmp_path / "mount"), second],
        names=OPEN_MPI_5,
        stdin=Path(second).read_text(),
    )
    assert [status for status, _, _ in results] == [0, 0, 0], results
    assert_allclose(list(json.loads(results[0][1])["coefficients"].values()), THETA)
    assert results[1][1] == results[2][1] == ""
    assert_allclose(lj.load(tmp_path / "model").theta, THETA)


def test_every_process_gets_the_same_model_from_arrays():
    script = (
        START
        + """
mine = [slice(0, 300), slice(300, 400), slice(0, 0)][me]
for late in range(3):
    time.sleep(0.1 * (me == late))
    packets = hosts.gather(lambda: np.full(me * 500_000, late))
    assert [packet.sum() for packet in packets] == [0, late * 500_000, late * 1_000_000]
sharding = jax.NamedSharding(jax.make_mesh((6,), ("rows",)), jax.P("rows"))
with jax.enable_x64(True):
    whole = [
        jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in (x[:396], y[:396])
    ]
any_loss._MAX_SAMPLE_ROWS, quantile.NEAR_ROWS = 100, 50
copied = np.c_[x, x[:, 0]]
results = [
    lj.fit(copied[mine], y[mine], robust=True).stderr[:3],
    lj.fit(iter([(x[mine], y[mine])]), degree=2).theta,
    lj.cross_validate(x[mine], y[mine], shuffle=False).errors[0],
    lj.fit(*whole).theta,
    lj.fit(x, y).stderr,
    lj.cross_validate(dict(x=x[:, 0], y=y), "y", shuffle=False).errors[0],
    lj.fit(x[mine], y[mine], solver=lj.Descent(loss=lj.Huber(0.5))).theta,
    lj.fit(x[mine], y[mine], solver=lj.Descent(loss=lj.Quantile(0.9))).theta,
    lj.fit(*whole, solver=lj.Descent(loss=lj.Quantile(0.9))).theta,
    lj.fit_groups(x[mine], y[mine], by=(np.arange(400) // 120)[mine]).table()["stderr"],
    [lj.fit(np.tile(x, (9, 1)), np.append(np.tile(y, 9)[1:], me // 2)).rows],
]
assert sorted(lj.fit(x, y).sample(x[mine], y[mine]).y[:, 0]) == sorted(y)
print(json.dumps(np.concatenate(results).tolist()))

labels = 1000 - np.arange(400) // 7
for data in (x[mine], y[mine]), (dict(x=x[mine, 0], y=y[mine], g=labels[mine]), "y"):
    keyed = open_source(*data, {}, keys=[labels[mine] if len(data[0]) != 3 else "g"]).with_keys()
    while not keyed.confirm_schema():
        pass
    assert keyed.key_labels[0].tolist() == list(range(1000, 942, -1))
    assert all((1000 - c.y[:, 1] == labels[mine]).all() for c in keyed.chunks())

os.environ["LINREG_JAX_WAIT_SECONDS"] = "1"
try:
    time.sleep(1.5 * (me == 2))
    hosts.gather(lambda: None)
except ConnectionError as error:
    print(error, file=sys.stderr)
"""
    )
    results = launch(*[["-c", script]] * 3)
    assert [status for status, _, _ in results] == [0, 0, 0], results
    first, *others = (json.loads(output.splitlines()[-1]) for _, output, _ in results)
    expected = [
        lj.fit(X, Y, robust=True).stderr,
        lj.fit(X, Y, degree=2).theta,
        lj.cross_validate(X, Y, shuffle=False).errors[0],
        lstsq(X[:396], Y[:396]),
        lj.fit(X, Y).stderr,
        lj.cross_validate(X[:, 0], Y, shuffle=False).errors[0],
        lj.fit(X, Y, solver=lj.Descent(loss=lj.Huber(0.5))).theta,
        lj.fit(X, Y, solver=lj.Descent(loss=lj.Quantile(0.9))).theta,
        lj.fit(X[:396], Y[:396], solver=lj.Descent(loss=lj.Quantile(0.9))).theta,
        lj.fit_groups(X, Y, by=np.arange(400) // 120).table()["stderr"],
        [2 * 3600],  # two processes hold copies, and the third differs in one value
    ]
    assert others == [first, first]
    assert "has not answered in 1 s" in results[0][2] and "has stopped" in results[2][2]
    assert_allclose(first, np.concatenate(expected))


def test_effects_clusters_lags_and_sparse_rows_span_the_processes(write):
    rng = np.random.default_rng(0)
    table = FRAME.assign(firm=np.arange(400) // 9, year=rng.integers(0, 40, 400), w=1 + Y**2)
    files = [write(table[i : i + 100].to_csv(index=False), f"{i}.csv") for i in range(0, 400, 100)]
    fits = f"""
import scipy.sparse
options = {{"features": "x", "absorb": ["firm", "year"], "weights": "w"}}
model = lj.fit({files}, "y", cluster=["firm", "year"], **options)
wide = scipy.sparse.random_array((400, 600), density=0.05, rng=0, format="csr")[mine]
results = [
    [*model.theta, model.stderr[1], model.aic, *model.effects["year"].values()],
    lj.fit({files}, "y", features="x", lags=5).stderr,
    lj.fit(wide, y[mine], l1=1.0, l2=0.1).theta,
]
"""
    script = f"{START}mine = [slice(0, 150), slice(150, 400), slice(0, 0)][me]{fits}"
    script += "print(json.dumps(np.concatenate(results).tolist()))"
    exec(fits, alone := {"lj": lj, "y": Y, "mine": slice(None)})
    for status, output, errors in launch(*[["-c", script]] * 3):
        assert status == 0, errors
        found = json.loads(output.splitlines()[-1])
        assert_allclose(found, np.concatenate(alone["results"]), 1e-7, 1e-7)


def test_a_bad_file_in_one_process_is_named_by_all(command, write, tmp_path):
    command = [*command[:-1], write("x,g,y\n1,b,2\n3,b,4\n5,b,6\n7", "cut.csv")]
    for status, _, errors in launch(command, command):
        assert status == 1 and "cut.csv, row 5" in errors
    assert not (tmp_path / "model").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("signal", "victim", "status"), [(9, 1, -9), (15, 0, 143)])
def test_a_process_that_is_stopped_ends_the_others_with_an_error(
    command, tmp_path, signal, victim, status
):
    stopping = f"""
import signal
from linreg_jax.cli import main, runtime
from linreg_jax.core import passes
runtime._GRACE_SECONDS = 0.5
if {victim} == int(runtime.os.environ["JAX_PROCESS_ID"]):
    passes.host_sums = lambda *_: signal.raise_signal({signal})
main()
"""
    results = launch(*[["-c", stopping, *command[2:]]] * 2)
    stopped, survivor = results[victim], results[1 - victim]
    assert stopped[0] == status and survivor[0] != 0, results
    assert "Another process has stopped" in survivor[2]
    assert not (tmp_path / "model").exists()
