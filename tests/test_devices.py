"""The device pass, on 8 CPU devices, lowered for a TPU, and on a GPU where there is one."""

import re

import jax
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.core import passes
from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis, Terms
from linreg_jax.fitting.bases import pass_for
from linreg_jax.solvers.factor import Whitener
from linreg_jax.sources.arrays import Arrays
from linreg_jax.sources.sampling import sample
from tests.oracles import compilations, lstsq, problem

X, Y = problem(8 * 501, 4)
CPUS = jax.devices("cpu")
BY_ROWS = NamedSharding(Mesh(np.array(CPUS), "rows"), P("rows"))


def put(array, sharding=BY_ROWS):
    with jax.enable_x64(True):
        return jax.device_put(array, sharding)


@pytest.fixture
def rows_stay_put(monkeypatch):
    monkeypatch.setattr(passes, "host_sums", lambda *_: pytest.fail("rows reached the host"))


@pytest.mark.parametrize("spec", [P("a"), P(("a", "b")), P("a", "b"), P()])
def test_a_sharded_array_in_any_layout(spec, rows_stay_put):
    x = put(X, NamedSharding(jax.make_mesh((4, 2), ("a", "b"), devices=CPUS), spec))
    model = lj.fit(x, Y)
    assert model.rows == len(X)
    assert_allclose(model.theta, lstsq(X, Y), rtol=1e-11)


@pytest.mark.parametrize(
    "keywords",
    [
        {"degree": 2},
        {"robust": True},
        {"weights": np.arange(len(X)) % 3.0},
        {"solver": lj.Descent(0.5, 20, "range")},
    ],
)
def test_the_same_answer_as_on_the_host(keywords):
    x = np.c_[X, X[:, 0] + X[:, 1]]
    there, here = lj.fit(put(x), put(Y), **keywords), lj.fit(x, Y, **keywords)
    assert_allclose(there.theta, here.theta, rtol=1e-9)
    assert here.stderr is None or np.allclose(there.stderr, here.stderr, 1e-9, 0, equal_nan=True)


def test_cross_validation_and_sweeps():
    assert_allclose(lj.cross_validate(put(X), put(Y)).errors, lj.cross_validate(X, Y).errors)
    single = np.float32(X), np.float32(Y)
    assert_allclose(lj.sweep(*map(put, single), [0.1]).costs, lj.sweep(*single, [0.1]).costs, 1e-5)


@pytest.mark.parametrize("loss", [lj.Huber(), lj.Quantile(0.8)], ids=str)
@pytest.mark.parametrize("set_mesh", [False, True])
def test_other_losses_on_explicit_axes_are_those_on_the_host(loss, set_mesh, monkeypatch):
    monkeypatch.setattr("linreg_jax.solvers.any_loss._MAX_SAMPLE_ROWS", 400)
    monkeypatch.setattr("linreg_jax.solvers.quantile.NEAR_ROWS", 200)
    mesh, weights = jax.make_mesh((4, 2), ("a", "b"), devices=CPUS), np.arange(len(X)) % 3.0
    x, y, w = (
        put(X, NamedSharding(mesh, P("a", "b"))),
        *put((Y, weights), NamedSharding(mesh, P("a"))),
    )
    with jax.set_mesh(mesh if set_mesh else None):
        there = lj.fit(x, y, weights=w, solver=lj.Descent(loss=loss))
    here = lj.fit(X, Y, weights=weights, solver=lj.Descent(loss=loss))
    assert_allclose([there.theta, there.stderr], [here.theta, here.stderr], 1e-6)


@pytest.mark.parametrize("set_mesh", [False, True])
def test_fits_folds_and_batches_on_explicit_axes(set_mesh):
    mesh, weights = jax.make_mesh((8,), ("rows",), devices=CPUS), np.arange(len(X)) % 3.0
    x, y, w = put((X, Y, weights), NamedSharding(mesh, P("rows")))
    solver = lj.Descent(0.1, 20, batch_size=32)

    def results(x, y, weights):
        model = lj.fit(x, y, weights=weights, robust=True)
        folds = lj.cross_validate(x, y, weights=weights).errors[0]
        return [model.stderr, model.predict(x)[:5], folds, lj.fit(x, y, solver=solver).theta]

    with jax.set_mesh(mesh if set_mesh else None):
        there = results(x, y, w)
    assert_allclose(there, results(X, Y, weights), 1e-9)


def test_hubers_passes_stay_on_the_device_in_the_tpus_numerics(monkeypatch):
    monkeypatch.setattr(passes, "block_dtype", lambda _: np.float32)
    monkeypatch.setattr("linreg_jax.solvers.any_loss._MAX_SAMPLE_ROWS", 400)
    monkeypatch.setattr("linreg_jax.sources.devices.host_blocks", None)
    x, y, solver = np.float32(X), np.float32(Y), lj.Descent(loss=lj.Huber())
    model = lj.fit(put(x), put(y), solver=solver)
    assert_allclose(model.theta, lj.fit(x, y, solver=solver).theta, atol=1e-3)
    assert model.history.converged


@pytest.mark.parametrize("keys_at_a_time", [7, 100, 10_000])
@pytest.mark.parametrize("place", [np.asarray, put])
def test_a_sample_is_the_rows_with_the_lowest_keys_wherever_they_lie(
    place, keys_at_a_time, monkeypatch
):
    monkeypatch.setattr("linreg_jax.sources.sampling._KEYS_AT_A_TIME", keys_at_a_time)
    weights = (np.arange(len(X)) > 600) * (np.arange(len(X)) % 3.0)  # one device has none
    keys = np.where(weights > 0, np.random.default_rng(0).random(len(X)), np.inf)
    drawn = sample(Arrays(place(X), place(Y), place(weights)), 50)
    assert drawn.y[:, 0].tolist() == Y[np.sort(keys.argsort()[:50])].tolist()


def test_a_sample_compiles_at_most_one_program_for_each_device(monkeypatch):
    monkeypatch.setattr("linreg_jax.sources.sampling._KEYS_AT_A_TIME", 100)
    source = Arrays(put(X[:, :3]), put(Y), None)
    with compilations() as compiled:
        sample(source, 30)
    assert len(compiled) <= len(CPUS)


def test_nan_is_found_on_its_device():
    x = X.copy()
    x[3000, 1] = np.nan
    with pytest.raises(ValueError, match="row 3000, column 1"):
        lj.fit(put(x), put(Y))
    assert lj.fit(put(x), put(Y), weights=np.arange(len(X)) != 3000).rows == len(X) - 1


def test_no_rows_cross_between_devices():
    rows = Rows(*(put(np.float32(a)) for a in (X, Y[:, None])))
    program = passes.device_pass.lower(rows, passes.Pass(), np.float32, BY_ROWS).compile().as_text()
    assert not re.search("all-gather|all-to-all|all-reduce|collective-permute", program)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_blocks_and_a_remainder(dtype, monkeypatch, rows_stay_put):
    monkeypatch.setattr(passes, "block_rows", lambda _: 7)
    monkeypatch.setattr(passes, "block_dtype", lambda _: dtype)
    x, y = (a.astype(np.float32) for a in problem(8 * 503, 3))
    expected = np.cov(np.c_[x, y].T.astype(float), ddof=0)[:3]
    assert_allclose(lj.moments(put(x), put(y)).covariance, expected, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("apart", [1, 1e-3, 0])
def test_the_tpus_numerics_on_the_cpu(apart, monkeypatch, rows_stay_put):
    monkeypatch.setattr(passes, "block_dtype", lambda _: np.float32)
    x = np.float32(np.c_[X[:, :3] + [0, 1000, 0], X[:, 2] + apart * X[:, 3]])
    y = np.float32(x @ [1, 2, 3, 4] + 0.01 * Y)
    expected = np.append(lstsq(x[:, : 4 if apart else 3].astype(float), y.astype(float)), 0)
    assert_allclose(
        lj.fit(put(x), put(y)).theta[1:], expected[1:5], rtol=1e-3 if apart == 1e-3 else 1e-5
    )


def device_pass(x, y):
    ones, sharding = (
        np.ones(14, np.float32),
        NamedSharding(Mesh(np.array(CPUS[:1]), "rows"), P("rows")),
    )
    whitener = Whitener(np.arange(14), ones, ones[:1], np.diag(ones), None, ones[:, None])
    job = pass_for(Basis(ones[:4], ones[:4], Terms(4, 2)), extremes=True).then(whitener)
    return passes.device_pass(Rows(x, y[:, None], y**2), job, np.float32, sharding)


PURE = {
    "cost": lambda x, y: jax.value_and_grad(lj.cost)(y[:5], x, y, weights=y**2),
    "check_gradient": lambda x, y: lj.check_gradient(y[:5], x, y),
    "descend": lambda x, y: lj.descend(x, y, loss=optax.huber_loss, batch_size=8).theta,
    "sweep": lambda x, y: lj.sweep(x, y, l1=0.1).costs,
    "solve": lambda x, y: jax.value_and_grad(lambda x: lj.solve(x, y, l2=0.1).sum())(x),
    "sparse": lambda x, y: lj.descend(BCOO.fromdense(x, nse=99), y, batch_size=8, l1=0.1),
    "head": lambda x, y: jax.grad(lambda x: lj.solve(x[:3], y[:3], l2=0.1).sum())(x),
    "online lasso": lambda x, y: lj.solve(0.9 * lj.empty_moments(4) + lj.moments(x, y), l1=0.1),
    "ridge_path": lambda x, y: lj.ridge_path(x, y, [0.1, 1]),
    "compress": lj.compress,
    "whiten": lambda x, y: lj.fit_scaler(x, "whiten").transform(x),
    "device pass": device_pass,
}


@pytest.mark.parametrize("name", PURE)
def test_lowered_for_a_tpu_every_product_is_precise_and_nothing_is_float64(name):
    exported = jax.export.export(jax.jit(PURE[name]), platforms=["tpu"])(
        np.float32(X), np.float32(Y)
    )
    program = exported.mlir_module()
    products = [line for line in program.splitlines() if "stablehlo.dot" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert not re.search(r"[<x]f64>", program)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gpu_matches_the_cpu(dtype):
    x, y = (a.astype(dtype) for a in problem(1_000_003, 32))
    expected, gpu = lstsq(x.astype(float), y.astype(float)), jax.devices()[0]
    model = lj.fit(put(x, gpu), put(y, gpu))
    assert model.device == gpu.device_kind
    assert_allclose(model.theta, expected, rtol=1e-9)
    with jax.enable_x64(dtype == np.float64):  # TF32 would be off by about 1e-3
        assert_allclose(lj.solve(put(x, gpu), put(y, gpu)), expected, atol=1e-4)
