import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

import linreg_jax as lj
from linreg_jax import Status
from linreg_jax.core.arrays import Rows
from linreg_jax.core.batches import batch
from linreg_jax.core.loop import State
from linreg_jax.core.status import status_of
from tests.oracles import A, B, compilations, constrained, lstsq, problem, with_ones


def textbook(x, y, alpha, steps, weights=None, l2=0.0):
    design, shares = with_ones(x), np.ones(len(x)) if weights is None else weights
    shares, slopes = shares / shares.sum(), np.arange(design.shape[1]) > 0
    thetas, costs = [np.zeros(design.shape[1])], []
    for _ in range(steps + 1):
        theta = thetas[-1]
        errors = design @ theta - y
        costs.append((shares @ errors**2 + l2 * slopes @ theta**2) / 2)
        thetas.append(theta - alpha * (design.T @ (shares * errors) + l2 * slopes * theta))
    return np.array(thetas[:-1]), np.array(costs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("place", ["numpy", "jit"])
@pytest.mark.parametrize("collinear", [False, True])
def test_equivalent_rows_give_the_textbooks_every_step(dtype, place, collinear):
    x, y = (a.astype(dtype) for a in problem(300, 4))
    if collinear:
        x[:, 2], x[:, 3] = x[:, 0] - x[:, 1], 0.25
    weights = np.random.default_rng(1).integers(0, 4, 300).astype(dtype)
    thetas, costs = textbook(
        x.astype(float), y.astype(float), 0.1, 200, weights.astype(float), 0.01
    )

    def run(x, y, weights):
        return lj.descend(x, y, 0.1, 200, weights=weights, l2=0.01, path=True)

    with jax.enable_x64(dtype == np.float64):
        found = (jax.jit(run) if place == "jit" else run)(x, y, weights)
    eps = np.finfo(dtype).eps
    assert_allclose(found.costs, costs, rtol=0, atol=16 * eps * costs[0])
    assert_allclose(found.path, thetas, rtol=0, atol=200 * eps * abs(thetas).max())


def test_course_exercise(data, x64):
    x, y = np.loadtxt(data / "course/ex1data1.txt", delimiter=",").T
    run = lj.descend(x, y, alpha=0.01, steps=1500)
    assert_allclose(run.theta, [-3.63029143940436, 1.166362350335582], rtol=1e-12)
    assert run.status == Status.UNFINISHED

    table = np.loadtxt(data / "course/ex1data2.txt", delimiter=",")
    for ddof, price in (1, 289314.620338), (0, 289221.547371):
        scaler = lj.fit_scaler(table[:, :2], ddof=ddof)
        run = lj.descend(scaler.transform(table[:, :2]), table[:, 2], 0.01, 400)
        assert_allclose(lj.hypothesis(scaler.unscale(run.theta), [[1650, 3]]), price, rtol=1e-11)


def test_each_status():
    limit = 2 / np.linalg.eigvalsh(with_ones(B[0]).T @ with_ones(B[0]) / 4)[-1]
    result = lj.sweep(*B, alphas=[1e-12, 0.3, 0.9999 * limit, 1.0001 * limit, -0.1])
    names = [Status(int(status)).name for status in result.status]
    assert names == ["UNFINISHED", "CONVERGED", "OSCILLATING", "DIVERGED", "DIVERGED"]
    assert (np.diff(result.costs[2]) <= 1e-5).all(), "θ oscillates while J does not"
    assert lj.descend(*A, alpha=0.01).status == Status.DIVERGED
    assert lj.descend(*A, alpha=1e-6).status == Status.UNFINISHED
    assert lj.descend(A[0], A[1] * np.nan).status == Status.DIVERGED


def test_convergence_means_predictions_near_the_optimums_in_any_units(x64):
    x, y = problem()
    run = lj.descend(x, y, 0.2, 400, path=True)
    gaps = np.sqrt(np.mean((with_ones(x) @ (np.array(run.path) - lstsq(x, y)).T) ** 2, axis=0))
    expected = np.argmax(gaps <= np.sqrt(np.finfo(float).eps) * y.std())
    for unit in 1e-9, 1, 1e9:
        assert lj.descend(x, unit * y, 0.2, 400, path=True).steps_to_converge == expected > 0


def test_a_direction_that_float32_barely_sees_is_not_called_converged():
    year = np.arange(2000, 2011, 0.25, dtype=np.float32)
    x = np.c_[year, year**2]
    run = lj.descend(lj.fit_scaler(x).transform(x), (year - 2005) ** 2, 0.5)
    assert run.status != Status.CONVERGED


def test_collinear_constant_and_wide_data_converge():
    x, y = problem()
    assert lj.descend(np.c_[x, x[:, 0], 0 * y, 0 * y + 1], y, 0.2).status == Status.CONVERGED
    assert lj.descend(x, 0 * y + 7, 0.2).status == Status.CONVERGED
    x, y = problem(5, 40)
    with jax.enable_x64(True):
        run = lj.descend(x, y, 0.05, 12_000, l2=0.5)
    run = jax.device_get(run)
    assert run.status == Status.CONVERGED
    assert_allclose(run.theta, lstsq(x, y, l2=0.5), atol=1e-6)


def test_epsilon_stops_where_j_first_falls_by_less(x64):
    thetas, costs = textbook(*B, 0.05, 300)
    expected = 1 + np.argmax(-np.diff(costs) < 1e-3)
    run = lj.descend(*B, 0.05, 300, epsilon=1e-3)
    assert (run.status, run.state.steps) == (Status.UNFINISHED, expected)
    assert_allclose(run.theta, thetas[expected])
    assert lj.descend(*B, 5.0, 300, epsilon=1e-3).status == Status.DIVERGED


def test_the_sweep_is_descend_for_each_alpha(x64):
    x, y = problem()
    result = lj.sweep(x, y)
    assert result.alphas.tolist() == [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]
    for alpha, costs in zip(result.alphas[:-1], result.costs, strict=False):
        assert_allclose(costs, textbook(x, y, float(alpha), 1000)[1], rtol=1e-11)


def test_the_best_alpha():
    assert lj.sweep(*B, alphas=[50.0, 0.1, 0.3, 0.001]).best_alpha == np.float32(0.3)
    assert lj.sweep(*B, alphas=[50.0, 1e-4, 1e-3, 1e-5]).best_alpha == np.float32(1e-3)
    assert np.isnan(lj.sweep(*B, alphas=[50.0, 60.0, 70.0, 80.0]).best_alpha)
    shifted = lj.sweep(*A)  # the largest stable α is 1.39e-6
    assert_allclose([shifted.alphas[-1], shifted.best_alpha], [1e-5, 1e-6], rtol=1e-5)


def test_vmap_over_data_sets_and_starts():
    xs, ys = (jnp.array(a) for a in zip(*(problem(seed=seed) for seed in range(3)), strict=True))
    runs = jax.vmap(lambda x, y, t: lj.descend(x, y, 0.2, theta=t))(xs, ys, jnp.eye(3, 4))
    assert_allclose(runs.theta, [lstsq(*problem(seed=seed)) for seed in range(3)], atol=1e-4)
    assert (runs.status == Status.CONVERGED).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["plain", "collinear", "exact"])
def test_gradients_through_descent_match_those_on_real_rows(dtype, kind):
    x, y = problem(40, 3, noise=0 if kind == "exact" else 0.5)
    if kind == "collinear":
        x[:, 1], x[:, 2] = x[:, 0], 1.5
    weights = np.arange(40.0) % 4

    def ours(alpha, x, y, weights):
        run = lj.descend(x, y, alpha, 20, weights=weights)
        return run.costs[-1] + run.theta.sum()

    def by_hand(alpha, x, y, weights):
        def cost(theta):
            return weights @ (theta[0] + x @ theta[1:] - y) ** 2 / (2 * weights.sum())

        theta = jax.lax.fori_loop(0, 20, lambda _, t: t - alpha * jax.grad(cost)(t), jnp.zeros(4))
        return cost(theta) + theta.sum()

    with jax.enable_x64(True):
        expected = jax.grad(by_hand, (0, 1, 2, 3))(0.1, x, y, weights)
    with jax.enable_x64(dtype == np.float64):
        found = jax.grad(ours, (0, 1, 2, 3))(0.1, *(a.astype(dtype) for a in (x, y, weights)))
    for mine, theirs in zip(found, map(np.array, expected), strict=True):
        assert_allclose(mine, theirs, atol=10 * np.finfo(dtype).eps ** 0.5 * abs(theirs).max())


def test_new_values_compile_nothing():
    def run(value):
        x, y = problem(int(100 + 100 * value))
        lj.descend(x, y, value, 7, l2=value)
        lj.sweep(x, y, [value, value / 2], 7, optimizer=functools.partial(optax.sgd, momentum=0.5))

    with compilations() as first:
        run(0.1)
    with compilations() as second:
        run(0.2)
    assert first and not second


@pytest.mark.parametrize(("m", "size"), [(1, 4), (47, 10), (1000, 125)])
def test_an_epoch_uses_every_row_once(m, size):
    rows, per_epoch = Rows(jnp.arange(1.0 * m)[:, None], jnp.zeros((m, 1))), -(-m // size)
    taken = jax.vmap(lambda step: batch(rows, size, step, jnp.uint32(5)))(jnp.arange(2 * per_epoch))
    first, second = np.array(taken.x)[..., 0][np.array(taken.weights) > 0].reshape(2, m)
    assert_array_equal(np.sort([first, second]), [np.arange(m)] * 2)
    assert m == 1 or (first != second).mean() > 0.8
    assert_allclose(taken.weights.sum(axis=1).mean(), 1, rtol=1e-6)


def test_lasso_has_exact_zeros(x64):
    x, y = problem(80, 6)
    peer = ElasticNet(alpha=0.5, l1_ratio=0.8, tol=1e-14).fit(x, y)
    run = lj.descend(x, y, 0.2, l1=0.4, l2=0.1)
    assert_allclose(run.theta, [peer.intercept_, *peer.coef_], rtol=1e-7)
    assert run.status == Status.CONVERGED and (run.theta == 0).any()


@pytest.mark.parametrize(("shape", "intercept"), [((60, 3), False), ((6, 9), True)])
def test_penalties_and_bounds_for_each_feature_and_target(shape, intercept, x64):
    (x, y), n = problem(*shape, targets=2), shape[1]
    l2, l1 = np.linspace(0.1, 3, 2 * n).reshape(n, 2), np.array([[0.0, 0.2]])
    bounds = np.r_[0.5, np.full(n - 1, -0.1)], None
    design = with_ones(x) * np.r_[intercept, np.ones(n)]
    hessians = [design.T @ design / len(x) + np.diag(np.r_[0, ridge]) for ridge in l2.T]
    limit = 2 / np.linalg.eigvalsh(hessians).max()
    given = {"l2": l2, "l1": l1, "bounds": bounds, "intercept": intercept, "path": True}
    found = lj.sweep(x, y, limit * np.array([0.001, 0.9, 1.001]), 1500, **given)
    best = [constrained(x, y[:, j], None, l2[:, j], l1[0, j], bounds, intercept) for j in (0, 1)]
    assert_allclose(found.thetas[1], np.transpose(best), atol=1e-9)
    assert_allclose(found.largest_stable_alpha, limit, rtol=1e-10)
    assert found.status.tolist() == [Status.UNFINISHED, Status.CONVERGED, Status.DIVERGED]
    assert found.paths.shape == (3, 1501, n + 1, 2) and (found.paths[:2, :, 1] >= 0.5).all()


def test_another_loss_reaches_its_own_optimum(x64):
    x, y = problem()
    y[:4] += 50
    run = lj.descend(x, y, 0.3, loss=functools.partial(optax.huber_loss, delta=0.7))
    pulls = np.clip(with_ones(x) @ np.array(run.theta) - y, -0.7, 0.7)
    assert_allclose(pulls @ with_ones(x), 0, atol=1e-6)
    assert run.status == Status.CONVERGED
    assert lj.descend(x, y, 1e-4, loss=optax.huber_loss).status == Status.UNFINISHED


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"l1": 0.1, "optimizer": optax.adam}, "l1 needs plain descent"),
        ({"optimizer": optax.adam(0.1)}, "function of α"),
        ({"bounds": (0, None), "optimizer": optax.adam}, "and so do bounds"),
        ({"bounds": (1, 0)}, "slope 0 .* leave it no value"),
        ({"bounds": 0}, "bounds is a pair"),
        ({"l2": [1, 2]}, r"l2 has the shape \(2,\).*\(1,\)"),
        ({"steps": -1}, "steps is -1"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"alpha": [0.1, 0.2]}, "use sweep"),
        ({"loss": lambda p, y: ((p - y) ** 2).mean()}, "one value for each row"),
    ],
)
def test_what_would_be_wrong_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        lj.descend(*B, **keywords)


def test_outliers_do_not_widen_the_tolerance_of_a_robust_loss():
    x, y = problem(200)
    y[:5] = 1e5
    result = lj.sweep(x, y, [0.003, 0.3], loss=optax.huber_loss)
    assert result.status.tolist() == [Status.UNFINISHED, Status.CONVERGED]


def test_a_diverging_alpha_spoils_no_gradient():
    def by_l2(other):
        return jax.grad(lambda l2: lj.sweep(*problem(), [0.1, other], 200, l2=l2).costs[0, -1])(0.1)

    assert_allclose(by_l2(30.0), by_l2(0.2), rtol=1e-6)


def test_epsilon_does_not_make_a_tiny_alpha_the_best():
    assert lj.sweep(*B, [1e-6, 0.3], epsilon=1e-2).best_alpha == np.float32(0.3)


def test_resuming():
    stopped = lj.descend(*B, 0.1, epsilon=0.1)
    finished = lj.descend(*B, 0.1, resume=stopped, epsilon=1e-12)
    assert_allclose(finished.theta, [1, 2], rtol=1e-4)
    with pytest.raises(ValueError, match="optimizer of the earlier run"):
        lj.descend(*B, resume=stopped, optimizer=optax.adam)
    warm = lj.descend(*problem(), 0.05, 20, theta=lstsq(*problem()), batch_size=8)
    assert warm.costs[-1] > warm.costs[0] and warm.status != Status.DIVERGED


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.float32(1.7e9 + np.linspace(0, 3600, 60)), np.float32),
        (np.float32(1.7e9 + np.linspace(0, 200, 60)), np.float32),
        (1_700_000_000 + np.arange(60), np.float32),  # rounds to one value
        (1_700_000_000 + np.arange(4), np.float32),
        (1.7e15 + np.arange(60.0), np.float64),
    ],
)
def test_an_offset_that_hides_a_column_is_not_convergence(x, dtype):
    y = np.linspace(5, 15, len(x))
    with jax.enable_x64(dtype == np.float64):
        run = lj.descend(x, y, 1 / float(x[0]) ** 2)
        assert abs(run.theta[1]) < 1e-8 and run.status != Status.CONVERGED
        assert lj.descend(y / 1e4, x, 0.5).status != Status.CONVERGED, "nor in y"
        assert lj.descend(0 * x + x[0], y, 1 / float(x[0]) ** 2).status == Status.CONVERGED


def test_the_optimum_of_a_column_with_an_offset_is_converged():
    year = np.linspace(2000, 2020, 60)
    y = 0.3 * (year - 2000) + np.sin(year)
    assert lj.descend(year, y, 1e-7, theta=lstsq(year, y)).status == Status.CONVERGED


def test_batches_oscillate_only_once_j_has_stopped_falling():
    def statuses(key):
        return lj.sweep(*problem(), [1e-4, 0.1], batch_size=4, key=key).status

    slow, noisy = jax.vmap(statuses)(jnp.arange(50)).T
    assert (slow == Status.UNFINISHED).all() and (noisy == Status.OSCILLATING).mean() > 0.9


def test_the_status_needs_no_jax():
    theta = np.ones((2, 1))
    state = State(theta, (), np.int32(99), theta, np.int32(1), theta, np.float64(1), np.False_)
    known = {"cost": np.float64(1), "ceiling": 2.0, "distance": np.ones(1), "tolerance": 0.1}
    for change, expected in [
        ({}, Status.UNFINISHED),
        ({"average_distance": np.full(1, 0.2)}, Status.OSCILLATING),
        ({"tolerance": 1.0}, Status.CONVERGED),
        ({"ceiling": 0.5}, Status.DIVERGED),
        ({"unstable": True}, Status.DIVERGED),
    ]:
        found = status_of(state, **known | {"average_distance": np.full(1, 1.2)} | change)
        assert isinstance(found, np.ndarray) and found == expected


def test_a_resumed_run_keeps_its_learning_rate():
    x, y = problem()
    run = lj.descend(x, y, steps=3, resume=lj.descend(x, y, 0.05, 4))
    assert_allclose(run.theta, textbook(x, y, 0.05, 7)[0][-1], atol=1e-6)
