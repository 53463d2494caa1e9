import functools
import threading
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import A, B, compilations, lstsq, problem, rational_fit, with_ones

K, G = np.arange(10.0), np.array([0.0, 0, 0, 1, 1, 1])
SIGNS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
both_solvers = pytest.mark.parametrize(
    "solver", [lj.Descent(), lj.Exact()], ids=["descent", "exact"]
)


@both_solvers
@pytest.mark.parametrize(
    ("x", "y", "theta"),
    [
        (*A, [50, 0.2]),
        (A[0], A[1] * 1e-6, [5e-5, 2e-7]),
        (SIGNS * [1e7, 1], SIGNS.sum(axis=1), [0, 1e-7, 1]),
        (1_700_000_000 + K, 5 + 2 * K, [5 - 3.4e9, 2]),
        (K * 1e-17, K, [0, 1e17]),
        (B[0], B[1][:, None], [[1], [2]]),
        (K, 0 * K + 7, [7, 0]),
        (K > 4, K > 4, [0, 1]),
    ],
)
def test_known_cases(x, y, theta, solver):
    model = lj.fit(x, y, solver=solver)
    assert model.theta.shape == np.shape(theta)
    assert_allclose(model.theta, theta, rtol=1e-12, atol=1e-14)


@both_solvers
@pytest.mark.parametrize(
    ("x", "y", "theta", "message"),
    [
        (
            np.c_[np.ones(5), np.linspace(-1, 1, 5)],
            np.linspace(5, 11, 5),
            [8, 0, 3],
            'Constant.*"x1"',
        ),
        (np.full(7, 0.1), K[:7], [3, 0], 'Constant.*"x1"'),
        ([0.3, 0.1 + 0.2, 0.3], [1, 5, 3], [3, 0], 'Constant.*"x1"'),
        (np.c_[G, 1 - G], [1, 2, 3, 5, 6, 7], [2, 4, 0], 'Redundant.*"x2"'),
        (np.c_[K / 7, K / 7 * 1.8 + 1e6], K, [0, 7, 0], 'Redundant.*"x2"'),
        (np.float32(np.c_[K, K / 7]), K, [0, 1, 0], 'Redundant.*"x2"'),
    ],
)
def test_columns_with_nothing_of_their_own_are_named(x, y, theta, message, solver):
    with pytest.warns(lj.FitWarning, match=message):
        assert_allclose(lj.fit(x, y, solver=solver).theta, theta, atol=1e-12)


def test_redundant_columns_in_large_data():
    x, y = problem(30_000, 4)
    wider = np.c_[x[:, :2], x[:, 0] - 0.3 * x[:, 1], x[:, 2:], x[:, 3]]
    with pytest.warns(lj.FitWarning, match='"x3", "x6"'):
        assert_allclose(lj.fit(wider, y).theta, np.insert(lstsq(x, y), [3, 5], 0), rtol=1e-10)


def test_four_houses_cannot_determine_five_parameters():
    x, y = (
        [[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]],
        [460, 232, 315, 178],
    )
    with pytest.warns(lj.FitWarning) as caught:
        model = lj.fit(x, y)
    assert "4 rows cannot determine 5 parameters" in str(caught[0].message)
    assert_allclose(model.predict(x), y)
    standard = (x - np.mean(x, axis=0)) / np.std(x, axis=0)
    assert_allclose(model.theta[1:] * np.std(x, axis=0), np.linalg.pinv(standard) @ y)
    assert model.stderr is None


@given(
    units=st.lists(st.integers(-30, 30), min_size=4, max_size=4),
    offset=st.sampled_from([0, 1e3, 1e7]),
    apart=st.sampled_from([1, 1e-2, 1e-5]),
    seed=st.integers(0, 99),
)
def test_descent_reaches_the_optimum_whatever_the_units(units, offset, apart, seed):
    x, y = problem(25, 3, seed=seed)
    x[:, 2] = x[:, 1] + apart * x[:, 2]
    x, y = (x + offset) * 10.0 ** np.array(units[:3]), y * 10.0 ** units[3]
    truth = rational_fit(x, y)[0][1:] * x.std(axis=0)
    model = lj.fit(np.tile(x, (300, 1)), np.tile(y, 300))  # too large to be refined for its size
    assert abs(model.theta[1:] * x.std(axis=0) - truth).max() <= 1e-9 * abs(truth).max()


def test_the_history_shows_the_sweep_and_where_whitening_began():
    x, y = problem()
    easy, hard = lj.fit(x, y).history, lj.fit(np.c_[x, x[:, 0] + 0.01 * x[:, 1] ** 2], y).history
    assert easy.whitened_at is None and easy.alpha in easy.swept
    assert 0 < hard.whitened_at < hard.steps and hard.status == lj.Status.CONVERGED
    least = np.mean((with_ones(x) @ lstsq(x, y) - y) ** 2) / 2
    assert_allclose(easy.costs[[0, -1]], [y.var() / 2, least])
    assert (np.diff(hard.costs) < 1e-12).all()


def test_own_alpha_and_steps_give_the_textbooks_numbers(data):
    with pytest.warns(lj.FitWarning, match="unfinished after 1,500 steps.*standard deviations"):
        model = lj.fit(data / "course/ex1data1.txt", "x2", solver=lj.Descent(0.01, 1500, "none"))
    assert_allclose(model.theta, [-3.63029143940436, 1.166362350335582], rtol=1e-12)
    assert_allclose(model.history.costs[0], 32.0727338775)
    houses = data / "course/ex1data2.txt"
    assert_allclose(
        lj.fit(houses, "x3", solver=lj.Descent(0.01, 400)).predict([1650, 3]), 289221.547371
    )
    assert_allclose(
        lj.fit(houses, "x3").theta, [89597.9095427975, 139.210674017626, -8738.01911232783], 1e-13
    )


def test_it_says_how_far_it_stopped():
    x, y = problem()
    with pytest.warns(lj.FitWarning, match="unfinished after 5 steps"):
        model = lj.fit(x, y, solver=lj.Descent(alpha=0.1, steps=5))
    gap = model.predict(x) - with_ones(x) @ lstsq(x, y)
    assert_allclose(model.history.distance, np.sqrt(np.mean(gap**2)) / y.std())
    assert model.stderr is None and "stopped short" in model.summary()


def test_divergence_gives_the_largest_stable_alpha():
    with pytest.raises(ValueError, match=r"largest stable α here is 1\.39e-06"):  # 2 / mean(x²)
        lj.fit(*A, solver=lj.Descent(alpha=0.01, scaling="none"))
    with pytest.raises(ValueError, match="diverges"):
        lj.fit(*A, solver=lj.Descent(alpha=50, steps=50, batch_size=4))


@pytest.mark.parametrize(
    "solver",
    [
        *(lj.Descent(scaling=scaling) for scaling in ("range", "mean", "whiten", "none")),
        lj.Descent(alpha=0.3),
        lj.Descent(steps=300),
        lj.Descent(alpha=0.1, optimizer=optax.adam),
        lj.Descent(optimizer=optax.lbfgs),
        lj.Descent(loss=optax.l2_loss),
    ],
)
@pytest.mark.parametrize(("intercept", "l2"), [(True, 0), (False, 0.2)])
def test_every_solver_finds_the_same_model(solver, intercept, l2):
    x, y = problem()
    x, y, weights = x * [1, 100, 0.01], 5e3 * y, np.arange(60) % 3
    model = lj.fit(x, y, solver=solver, intercept=intercept, l2=l2, weights=weights)
    exact = lj.fit(x, y, solver=lj.Exact(), intercept=intercept, l2=l2, weights=weights)
    assert_allclose(model.theta, exact.theta, rtol=1e-6)
    assert model.history.status == lj.Status.CONVERGED


def test_a_loss_has_its_parameters_in_the_users_units():
    x, y = problem(200)
    y = 1e3 * y + 1e5 * (np.arange(200) < 8)
    model = lj.fit(x, y, solver=lj.Descent(loss=functools.partial(optax.huber_loss, delta=300.0)))
    assert_allclose(np.clip(model.predict(x) - y, -300, 300) @ with_ones(x) / 200, 0, atol=1e-4)
    assert model.stderr is None and "another loss" in model.summary()


def test_mini_batches_are_seeded_and_get_close():
    x, y = problem(500)
    first, again, other = (
        lj.fit(x, y, solver=lj.Descent(batch_size=32, seed=s)).theta for s in (1, np.int64(1), 2)
    )
    assert (first == again).all() and (first != other).any()
    assert_allclose(first, lstsq(x, y), atol=0.01)


def test_weights():
    model = lj.fit(K[:6], [1, 3, 4, 8, 99, np.nan], weights=[1, 1, 1, 1, 0, 0])
    assert_allclose([*model.theta, model.stderr[1], model.rows], [0.7, 2.2, 0.42426, 4], rtol=1e-5)
    for weight in 1, 100:
        assert_allclose(lj.fit(*B, l2=1, weights=[weight] * 4).theta[1], 1)


@both_solvers
def test_powers_of_years(solver):
    year = np.arange(2000, 2021)
    model = lj.fit(year, (year - 2010) ** 3, degree=3, solver=solver)
    assert model.names == ["intercept", "x1", "x1^2", "x1^3"] and model.r2 == 1
    assert_allclose(model.theta, [-(2010**3), 3 * 2010**2, -3 * 2010, 1], rtol=1e-13)
    assert_allclose(model.predict([2030]), 8000, rtol=1e-12)


def test_powers_of_a_redundant_column_are_redundant():
    x, y = problem(features=1)
    model = lj.fit(np.c_[x, 1.8 * x + 1e5], y, degree=2)
    assert_allclose(model.theta, np.insert(lstsq(np.c_[x, x**2], y), [2, 3, 3], 0), rtol=1e-10)


def test_without_an_intercept_a_constant_column_is_kept():
    x, y = problem()
    model = lj.fit(np.c_[np.full(60, 2.0), x], y, intercept=False)
    assert_allclose(model.theta, np.r_[0, lstsq(x, y) / [2, 1, 1, 1]], rtol=1e-12)


def test_bfloat16_and_jax_arrays():
    x, y = (jnp.asarray(a, jnp.bfloat16) for a in problem())
    assert_allclose(lj.fit(x, y).theta, lstsq(np.array(x, float), np.array(y, float)), rtol=1e-12)
    assert jnp.zeros(1).dtype == jnp.float32, "fit must leave JAX's default alone"


def peak_bytes(call):
    call()
    tracemalloc.start()
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def test_memory_is_what_the_job_needs(monkeypatch):
    monkeypatch.setattr("linreg_jax.core.threads.cores", lambda: 2)
    x, y = problem(400_000, 32)
    assert peak_bytes(lambda: lj.fit(x, y))[1] < x.nbytes / 4
    x, y = problem(50, 5, targets=5000)
    model, peak = peak_bytes(lambda: lj.fit(x, y))
    assert peak < 5000**2 * 8 / 10
    assert_allclose(model.theta, lstsq(x, y), atol=1e-10)
    x, y = problem(20, 10_000)
    for l2 in 0, 0.1:
        assert peak_bytes(functools.partial(lj.fit, x, y, l2=l2))[1] < 10 * x.nbytes


def test_new_rows_penalties_and_rates_compile_nothing():
    def fits(rows, value):
        lj.fit(*problem(rows, 7), l2=value)
        lj.fit(*problem(rows, 7), l1=value)
        lj.fit(*problem(rows, 7), solver=lj.Descent(value, rows))

    fits(50, 0.1)
    with compilations() as compiled:
        fits(9000, 0.2)
    assert not compiled


def test_blas_threads_come_back_when_fits_overlap():
    x, y = problem(100_000)
    lj.fit(x, y)
    before = threadpoolctl.threadpool_info()
    threads = [threading.Thread(target=lj.fit, args=(x, y)) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    with pytest.raises(ValueError):
        lj.fit(x, y * np.nan)
    assert threadpoolctl.threadpool_info() == before


def spoiled(value):
    x, y = problem(100_000)
    x[70_001, 2] = value
    return x, y


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (spoiled(np.nan), {}, "x has NaN in row 70001, column 2"),
        (spoiled(np.inf), {"degree": 2}, "x has inf in row 70001, column 2"),
        ((K, np.where(K == 3, -np.inf, K)), {}, "y has -inf in row 3"),
        (([[1, np.nan, 3]], [1]), {}, "x has NaN in row 0, column 1"),
        ((np.ma.masked_equal(K, 4), K), {}, "NaN in row 4"),
        (([], []), {}, "no rows"),
        ((K, K[:9]), {}, "x has 10 rows, but y has 9"),
        ((np.zeros((2, 2, 2)), K[:2]), {}, r"shape \(2, 2, 2\)"),
        (([[1, 2], [3]], [1, 2]), {}, "rectangular"),
        ((K * 1j, K), {}, "real numbers"),
        ((K,), {}, "y is missing"),
        ((K * 1e200, K), {}, '"x1" lie beyond'),
        ((K, K * 1e-200), {}, '"y" lie beyond'),
        ((K, K), {"weights": K - 1}, r"weights\[0\] is -1"),
        ((K, K), {"weights": 0 * K}, "weights are zero"),
        ((K, K), {"l2": -1}, "l2 is -1"),
        ((K, K), {"l1": np.nan}, "l1 is nan"),
        ((K, K), {"degree": 0}, "degree is 0"),
        ((K, K), {"features": ["x1"]}, "only in a table"),
        ((K, K), {"l1": 1, "solver": lj.Descent(optimizer=optax.adam)}, "l1 needs plain"),
        ((K, K), {"l1": 1, "solver": lj.Descent(scaling="whiten")}, "whitening"),
    ],
)
def test_bad_input_gets_an_error_that_says_where(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        lj.fit(*arguments, **keywords)


def test_fit_under_jit_points_to_the_pure_functions():
    with pytest.raises(ValueError, match="use solve or descend"):
        jax.jit(lj.fit)(*B)


def test_epsilon_is_in_the_units_of_j_under_any_optimiser():
    x, y = problem()
    costs = lj.fit(
        x, 1e5 * y, solver=lj.Descent(0.1, optimizer=optax.adam, epsilon=1e5)
    ).history.costs
    assert 0 < costs[-2] - costs[-1] < 1e5 < costs[0] - costs[1]


def test_without_an_intercept_only_the_slopes_limit_alpha():
    model = lj.fit(K / 100, K, intercept=False, solver=lj.Descent(alpha=300, scaling="none"))
    assert_allclose(model.theta, [0, 100])


def test_constants_can_be_fitted_while_a_function_is_traced():
    scaled = jax.jit(lambda a: a * lj.fit([0.0, 1.0, 2.0], [1.0, 3.0, 6.0]).theta[1])
    assert scaled(2.0) == 5
