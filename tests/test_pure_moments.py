"""Moments inside traced programs, and in place of rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import constrained, lstsq, problem, shortest

X, Y = problem(48, 3)
BATCHES = X.reshape(8, 6, 3), Y.reshape(8, 6)


def covariance(x, y, weights=None):
    return np.cov(np.c_[x, y].T, aweights=weights, ddof=0)[: x.shape[1]]


@jax.jit
def forgetful(start, factor, xs, ys):
    def step(total, batch):
        return factor * total + lj.moments(*batch), None

    return jax.lax.scan(step, start, (xs, ys))[0]


@given(factor=st.floats(0.01, 1.5), offset=st.sampled_from([0, 1e9]))
def test_forgetting_is_weighting_the_earlier_rows(factor, offset):
    x, weights = X + offset, np.repeat(factor ** np.arange(8.0)[::-1], 6)
    eager = lj.empty_moments(3)
    for batch in zip(x.reshape(8, 6, 3), BATCHES[1], strict=True):
        eager = np.float64(factor) * eager + lj.moments(*batch)
    with jax.enable_x64(True):
        traced = forgetful(lj.empty_moments(3), factor, x.reshape(8, 6, 3), BATCHES[1]).to_numpy()
    for total in eager, traced:
        assert_allclose(total.covariance, covariance(x - offset, Y, weights), atol=1e-13)
        assert_allclose(total.mean, np.average(np.c_[x, Y], 0, weights), rtol=1e-13)
        assert_allclose([total.rows, total.weight], weights.sum())


def test_any_moments_start_a_carry_and_the_result_goes_into_fit():
    for start in lj.moments(X[:9], Y[:9]), lj.fit(X[:9], Y[:9]).moments:
        total = forgetful(start, 1.0, *BATCHES)
        assert total.products.dtype == np.float32
        assert_allclose(lj.fit(total).theta, lstsq(X, Y, 1.0 + (np.arange(48) < 9)), atol=1e-5)


def test_float32_updates_after_a_million_rows_keep_their_digits_at_any_offset():
    random, m, factor = np.random.default_rng(0), 20_000, np.float32(0.999999)
    x = np.float32(np.c_[1e6 + random.normal(size=2 * m), random.uniform(size=2 * m) < 0.3])
    y = np.float32(-1e5 + (x - x[0]) @ [2, 3] + random.normal(size=2 * m))
    start = 50 * forgetful(lj.empty_moments(2), np.float32(1), x[:m, None], y[:m, None])
    total = forgetful(start, factor, x[m:, None], y[m:, None])
    weights = np.r_[np.full(m, 50 * float(factor) ** m), float(factor) ** np.arange(m)[::-1]]
    assert_allclose(total.covariance, covariance(np.float64(x), np.float64(y), weights), atol=5e-7)


def test_merging_along_an_axis_and_across_devices():
    mesh = jax.make_mesh((8,), ("rows",), devices=jax.devices("cpu"))
    x, y = np.float32(X + 1e6), np.float32(Y)
    there, constant = jax.device_put((x, y), jax.NamedSharding(mesh, P("rows"))), jnp.asarray(x)
    merged = jax.shard_map(
        lambda x, y: lj.moments(x, y).psum("rows"), mesh=mesh, in_specs=P("rows"), out_specs=P()
    )
    stack = jax.jit(jax.vmap(lj.moments))(x.reshape(8, 6, 3), y.reshape(8, 6))
    assert_allclose(stack.covariance[5], covariance(x[30:36], y[30:36]), atol=2e-6)
    for total in [
        jax.jit(merged)(*there),
        jax.jit(lj.moments)(*there),
        jax.jit(lambda: lj.moments(constant, y))(),
        jax.jit(lj.Moments.sum)(stack),
        forgetful(lj.empty_moments(3), 1.0, x.reshape(8, 6, 3), y.reshape(8, 6)),
    ]:
        assert total.rows == 48
        assert_allclose(total.to_numpy().covariance, covariance(x, y), atol=2e-6)


def test_solve_and_descent_take_moments(x64):
    total, columns = lj.moments(X, Y), lj.moments(X, Y[:, None])
    assert_allclose(lj.solve(total, l2=0.1), lstsq(X, Y, l2=0.1), rtol=1e-12)
    assert_allclose(lj.solve(columns, l2=0.1), lstsq(X, Y[:, None], l2=0.1), rtol=1e-12)
    given = {"l1": 0.3, "intercept": False}
    assert_allclose(lj.solve(total, **given), constrained(X, Y, **given), atol=1e-12)
    result = lj.sweep(total, alphas=[0.001, 0.3])
    assert_allclose(result.thetas[1], lstsq(X, Y), rtol=1e-10)
    assert result.status.tolist() == [lj.Status.UNFINISHED, lj.Status.CONVERGED]


def test_jit_tells_one_target_from_a_list_of_one():
    same, table = jax.jit(lambda moments: moments), {"a": X[:, 0], "y": Y}
    assert [same(lj.moments(table, y)).design.one_target for y in ("y", ["y"])] == [True, False]


def test_moments_follow_the_rules_for_spare_columns_and_few_rows():
    x = np.c_[X[:, :2], X[:, 0] - 3 * X[:, 1], 0 * Y + 0.1, X[:, 2]]
    solve = jax.jit(lambda weights: lj.solve(lj.moments(x, Y, weights=weights), full=True))
    for rows, rank, expected in [
        (48, 4, np.insert(lstsq(X, Y), [3, 3], 0)),
        (3, 3, shortest(x[:3], Y[:3])),
        (0, 0, np.zeros(6)),
    ]:
        found = solve(np.arange(48) < rows)
        assert_allclose(found.theta, expected, atol=2e-5)
        assert found.rank == rank and found.converged


def test_derivatives_through_an_online_fit(x64):
    def ours(factor, l2, x):
        return lj.solve(
            forgetful(lj.empty_moments(3), factor, x.reshape(8, 6, 3), BATCHES[1]), l2=l2
        )

    def theirs(factor, l2, x):
        return lstsq(x, Y, np.repeat(factor ** np.arange(8.0)[::-1], 6), l2)

    point, h = (0.8, 0.1, X), 1e-6
    found = jax.jit(jax.grad(lambda *point: ours(*point).sum(), (0, 1, 2)))(*point)
    for i, direction in enumerate([1.0, 1.0, np.sin(7 * X)]):
        ends = [theirs(*point[:i], point[i] + s * direction, *point[i + 1 :]) for s in (h, -h)]
        assert_allclose(np.sum(found[i] * direction), (ends[0] - ends[1]).sum() / 2 / h, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda total: lj.descend(total, 0.1), "by name"),
        (lambda total: lj.descend(total, loss=lj.Huber()), "need the rows"),
        (lambda total: -1 * total, "0 or more"),
        (lambda total: total.sum(), "leading axis"),
        (lambda total: jax.jit(lj.fit)(total), "use solve"),
        (lambda total: jax.jit(lambda x: total + lj.moments(x, Y))(X[:, :2]), "different columns"),
        (lambda _: lj.solve(lj.moments(X, Y, degree=2)), "polynomial"),
        (lambda _: jax.jit(lambda x: lj.moments(x, Y, degree=2))(X), "polynomial"),
        (lambda _: lj.solve(X), "y is missing"),
        (lambda total: lj.solve(total, l1=-1), "0 or more"),
        (lambda total: lj.fit(0 * total), "no rows"),
    ],
)
def test_what_moments_cannot_do_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(lj.moments(X, Y))


@pytest.mark.parametrize("third", [0 * X[:, 0], X[:, 0]], ids=["dead", "repeated"])
@pytest.mark.parametrize("l1", [0, 1e-9])
def test_a_ridge_from_moments_responds_to_a_redundant_column(third, l1, x64):
    x, change = np.c_[X[:, :2], third], np.random.default_rng(0).normal(size=X.shape)
    derivative = jax.jvp(lambda x: lj.solve(lj.moments(x, Y), l2=0.1, l1=l1), [x], [change])[1]
    above, below = (lstsq(x + step * change, Y, l2=0.1) for step in (1e-6, -1e-6))
    if not l1 or third.any():
        assert_allclose(derivative, (above - below) / 2e-6, atol=1e-6)
    else:
        assert derivative[3] == 0  # under l1 a slope of 0 stays there


def test_what_moments_cannot_do_is_said():
    with pytest.raises(ValueError, match="needs rows"):
        lj.cost(np.zeros(4), lj.moments(X, Y), Y)
    with pytest.raises(ValueError, match=r"empty_moments\(features, targets\)"):
        lj.empty_moments(3) + lj.moments(X, np.c_[Y, Y])
