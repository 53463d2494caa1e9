"""What the pure functions take: other libraries' arrays, masks, meshes and processes."""

import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from jax.experimental import sparse
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import linreg_jax as lj
from linreg_jax.core.arrays import as_array
from tests.oracles import B, lstsq, problem, with_ones


class Tensor:
    """Refuses NumPy as a PyTorch tensor does."""

    def __init__(self, values, dtype="torch.bfloat16", requires_grad=True):
        self.values, self.dtype, self.requires_grad = values, dtype, requires_grad

    def detach(self):
        return Tensor(self.values, self.dtype, False)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.values, "torch.float32", self.requires_grad)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        if self.dtype == "torch.bfloat16":
            raise TypeError("Got unsupported ScalarType BFloat16")
        return np.float32(self.values)


@pytest.mark.parametrize(
    "wrap",
    [
        Tensor,
        pl.Series,
        lambda a: pd.Series(a, dtype="Int64"),
        lambda a: a.astype(">f4"),
        lambda a: a.astype(">i8"),
    ],
)
def test_other_libraries_arrays(wrap):
    x, y, weights = map(wrap, (*B, np.ones(4)))
    assert_allclose(lj.solve(x, y, weights=weights), [1, 2], rtol=1e-6)
    assert_allclose(lj.descend(x, y, 0.3).theta, [1, 2], rtol=1e-5)
    assert lj.cost(wrap(np.zeros(2)), x, y) == 10.5
    assert lj.polynomial(x)[3].tolist() == [3, 9]
    assert lj.fit_scaler(x, "range").transform(x)[3] == 1


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"a": [1, 2], "b": [True, None]}),
        pd.DataFrame({"a": [1, 2], "b": [True, None]}).convert_dtypes(),
        np.ma.masked_equal([[1, 1], [2, 9]], 9),
        [[1, 1], np.ma.masked_equal([2, 9], 9)],
    ],
)
def test_what_is_missing_becomes_nan(table):
    assert_array_equal(as_array(table), [[1, 1], [2, np.nan]])


@pytest.mark.parametrize("masked", ["x", "y", "weights"])
def test_masked_rows_are_left_out(masked):
    given = {"x": np.append(B[0], 9), "y": np.append(B[1], 99), "weights": np.ones(5)}
    given[masked] = np.ma.array(given[masked], mask=np.arange(5) == 4)
    assert_allclose(lj.solve(**given), [1, 2], rtol=1e-6)
    assert_allclose(lj.cost([0, 0], **given), 10.5, rtol=1e-6)
    assert lj.fit_scaler(given["x"], weights=given["weights"]).shift == (
        3 if masked == "y" else 1.5
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: scipy.sparse.csr_array(a * 1j), "x must hold real numbers"),
        (lambda a: sparse.COO((a[0], *np.int32(a[:2])), shape=a.shape), "must be a BCOO"),
        (lambda a: pl.DataFrame(a).lazy(), "collect"),
        (lambda a: a * 1j, "x must hold real numbers"),
        (lambda a: a.astype(str), "x must hold real numbers"),
        (lambda a: [[1, 2], [3]], "x is not a rectangular"),
        (lambda a: a[:3], "x has 3 rows, but y has 4"),
    ],
)
def test_what_cannot_be_read_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        lj.descend(make(np.eye(4)), B[1])


@jax.jit
def robust_step(x, y):
    return lj.descend(x, y, 0.1, 1, batch_size=16, loss=optax.huber_loss).theta


@pytest.mark.parametrize("in_context", [False, True])
def test_a_mesh_with_explicit_axes(in_context):
    mesh = jax.make_mesh((2, 2), ("rows", "columns"), devices=jax.devices("cpu")[:4])
    (x, y), weights = problem(16, 2), np.arange(16.0) % 3
    there = jax.device_put(x, NamedSharding(mesh, P("rows", "columns")))
    y_there, w_there = jax.device_put((y, weights), NamedSharding(mesh, P("rows")))

    with jax.set_mesh(mesh if in_context else None):
        theta = lj.solve(there, y_there, weights=w_there)
        predictions = lj.hypothesis(theta, there)
        x_few, _ = lj.compress(there, y_there)
    assert_allclose(theta, lstsq(x, y, weights), atol=1e-5)
    assert_allclose(predictions, with_ones(x) @ lstsq(x, y, weights), atol=1e-5)
    assert jax.typeof(predictions).sharding.spec == P("rows")
    assert_allclose(np.cov(x_few.T, ddof=0), np.cov(x.T, ddof=0), atol=1e-5)
    if not in_context:
        errors = np.clip(y, -1, 1)  # Huber's slope at θ = 0
        assert_allclose(robust_step(there, y_there), 0.1 * errors @ with_ones(x) / 16, rtol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_refused_only_once_jax_has_started():
    script = """
import multiprocessing, jax
from linreg_jax import hypothesis

def predict():
    return hypothesis([1, 2], [3]).tolist()

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(predict).get(60))
        except RuntimeError as error:
            print(error)
    jax.devices()
"""
    before, after = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert before == "[7.0]" and 'get_context("spawn")' in after


def test_a_fitted_model_predicts_in_a_traced_program():
    x, y = problem(features=1)
    model, theta = lj.fit(x, y**2, degree=2), lstsq(np.c_[x, x**2], y**2)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model.predict)))(x[:, 0])
    assert_allclose(values, with_ones(np.c_[x, x**2]) @ theta, rtol=1e-5)
    assert_allclose(slopes, theta[1] + 2 * theta[2] * x[:, 0], atol=1e-5)
    x, y = problem()
    assert_allclose(jax.vmap(lj.fit(x, y).predict)(x), with_ones(x) @ lstsq(x, y), atol=1e-5)
    x, y = problem(targets=2)
    model, matrix = lj.fit(x, y), sparse.BCOO.from_scipy_sparse(scipy.sparse.coo_array(x))
    assert_allclose(jax.jit(model.predict)(matrix), with_ones(x) @ lstsq(x, y), atol=1e-5)
    with pytest.raises(ValueError, match="has 3 features"):
        jax.jit(model.predict)(x[:, :2])
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda x: model.predict(x, "confidence"))(x)
