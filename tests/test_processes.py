"""Real processes of jax.distributed, on loopback."""

import json
import os
import socket
import subprocess
import sys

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
import json, os, sys, jax, numpy as np, linreg_jax as lj
from linreg_jax.cli import runtime
from tests.oracles import problem
jax.config.update("jax_num_cpu_devices", 2)
runtime.join_cluster()
me, (x, y) = jax.process_index(), problem(400, 2)
"""


def launch(*commands):
    """Run one Python command in each process. Give each one's exit status, output and errors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = os.environ | {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": str(len(commands)),
        "JAX_PLATFORMS": "cpu",
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(
            [sys.executable, *command], env=shared | {"JAX_PROCESS_ID": str(i)}, **pipes
        )
        for i, command in enumerate(commands)
    ]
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
    results = launch(command, [*command[:-2], *command[:-3:-1]], command)
    assert [status for status, _, _ in results] == [0, 0, 0], results
    assert_allclose(list(json.loads(results[0][1])["coefficients"].values()), THETA)
    assert results[1][1] == results[2][1] == ""
    assert_allclose(lj.load(tmp_path / "model").theta, THETA)


def test_every_process_gets_the_same_model_from_arrays():
    script = (
        START
        + """
mine = [slice(0, 300), slice(300, 400), slice(0, 0)][me]
sharding = jax.NamedSharding(jax.make_mesh((6,), ("rows",)), jax.P("rows"))
with jax.enable_x64(True):
    whole = [jax.device_put(a[:396], sharding) for a in (x, y)]
copied = np.c_[x, x[:, 0]]
results = [
    lj.fit(copied[mine], y[mine], robust=True).stderr[:3],
    lj.fit(iter([(x[mine], y[mine])]), degree=2).theta,
    lj.cross_validate(x[mine], y[mine], shuffle=False).errors[0],
    lj.fit(*whole).theta,
    lj.fit(x, y).stderr,
    lj.cross_validate(dict(x=x[:, 0], y=y), "y", shuffle=False).errors[0],
]
print(json.dumps(np.concatenate(results).tolist()))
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
    ]
    assert others == [first, first]
    assert_allclose(first, np.concatenate(expected))


def test_a_bad_file_in_one_process_is_named_by_all(command, write, tmp_path):
    command = [*command[:-1], write("x,g,y\n1,b,2\n3,b,4\n5,b,6\n7", "cut.csv")]
    for status, _, errors in launch(command, command):
        assert status == 1 and "cut.csv, row 5" in errors
    assert not (tmp_path / "model").exists()


def test_a_process_that_dies_ends_the_others_with_an_error(command, tmp_path):
    dying = """
import os, sys
from linreg_jax.cli import main
from linreg_jax.core import passes
passes.host_moments = lambda *_: os._exit(9)
main()
"""
    survivor, dead = launch(command, ["-c", dying, *command[2:]])
    assert dead[0] == 9 and survivor[0] != 0 and "Another process has stopped" in survivor[2]
    assert not (tmp_path / "model").exists()
