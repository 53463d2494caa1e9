"""Descent does the work itself, and is called converged only by a test of its gradient."""

import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.core import compiling, cost
from linreg_jax.solvers import active_set, derivatives, interior_point, newton, stepping, strategy
from tests.oracles import B, compilations, lstsq, problem

X, Y = problem(200, 4)
HARD = np.c_[X, X[:, 0] + 0.01 * X[:, 1] ** 2]
WIDE = problem(10, 30)
FITS = {
    "swept": lambda: lj.fit(X, Y),
    "whitened": lambda: lj.fit(HARD, Y),
    "ridge": lambda: lj.fit(HARD, Y, l2=1e-3),
    "wide": lambda: lj.fit(*WIDE, l2=0.1),
    "lasso": lambda: lj.fit(HARD, Y, l1=1e-3),
    "manual": lambda: lj.fit(X, Y, solver=lj.Descent(0.3, 200)),
    "huber": lambda: lj.fit(HARD, Y, solver=lj.Descent(loss=lj.Huber(0.5))),
    "huber lasso": lambda: lj.fit(HARD, Y, l1=1e-3, solver=lj.Descent(loss=lj.Huber(0.5))),
    "quantile": lambda: lj.fit(HARD, Y, solver=lj.Descent(loss=lj.Quantile(0.5))),
}


@pytest.fixture
def spoil(monkeypatch):
    """Replace a function, and compile the loop afresh so that it is used."""
    for module, name in (stepping, "_advance"), (strategy, "short_sweep"):
        monkeypatch.setattr(module, name, compiling.bounded_jit(getattr(module, name).__wrapped__))
    return monkeypatch.setattr


def assert_none_converges(*names):
    for name in names:
        with pytest.warns(lj.FitWarning, match="Descent stopped"):
            model = FITS[name]()
        assert not model.history.converged and model.stderr is None, name
        assert "converged" not in model.summary()


def test_a_spoilt_step_is_not_called_converged(spoil):
    spoil(optax, "apply_updates", lambda theta, update: 0.99 * theta + update)
    assert_none_converges("manual")
    spoil(newton, "_direction", lambda problem, point, *_: np.ones_like(point.theta))
    assert_none_converges("swept", "whitened", "ridge", "wide", "lasso", "huber")


def test_a_spoilt_gradient_is_not_called_converged(spoil):
    right, predict = derivatives._derivatives, cost.predict
    spoil(cost, "predict", lambda theta, x: predict(theta, x) + 1e-3)
    spoil(
        derivatives, "_derivatives", lambda loss, predictions, y: right(loss, predictions + 1e-3, y)
    )
    spoil(derivatives, "_program", functools.cache(derivatives._program.__wrapped__))
    assert_none_converges(*FITS.keys() - {"quantile"})


def test_a_spoilt_active_set_or_interior_point_is_not_called_converged(spoil):
    right = interior_point.minimise
    spoil(active_set, "minimum", lambda root, *_: np.full(root.shape[1], 123.0))
    spoil(
        interior_point, "minimise", lambda *a: (found := right(*a))._replace(phi=found.phi + 1e-4)
    )
    assert_none_converges("lasso", "huber lasso", "quantile")


def test_descent_arrives_without_the_direct_solution_or_refinement(monkeypatch):
    lasso = lj.fit(HARD, Y, l1=1e-3, solver=lj.Exact()).theta
    monkeypatch.setattr("linreg_jax.solvers.exact.optimal_slopes", None)
    monkeypatch.setattr("linreg_jax.fitting.least_squares.may_refine", lambda *_: False)
    with pytest.raises(TypeError):
        lj.fit(X, Y, solver=lj.Exact())
    assert all(fit().history.converged for fit in FITS.values())
    assert_allclose(FITS["swept"]().theta, lstsq(X, Y), rtol=1e-10)
    assert_allclose(FITS["whitened"]().theta, lstsq(HARD, Y), rtol=1e-9)
    assert_allclose(FITS["lasso"]().theta, lasso)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("swept", "plain descent, then iterative refinement"),
        ("ridge", "plain descent, then a Newton step on whitened features"),
        ("wide", "a Newton step on whitened features"),
        ("lasso", "proximal descent, then an active set"),
        ("manual", "plain descent"),
        ("huber", "L-BFGS"),
        ("quantile", "an interior-point method"),
    ],
)
def test_the_model_says_what_produced_it(name, method):
    model = FITS[name]()
    assert model.history.method == method and method in model.summary()


def test_the_default_sweep_is_the_pure_one_on_scaled_features(x64):
    history, scaled = lj.fit(HARD, Y).history, (HARD - HARD.mean(axis=0)) / HARD.std(axis=0)
    pure = lj.sweep(scaled, Y - Y.mean(), steps=history.whitened_at)
    assert history.swept == tuple(pure.alphas) and history.alpha == pure.best_alpha
    best = history.swept.index(history.alpha)
    assert_allclose(history.costs[: history.whitened_at + 1], pure.costs[best])


@pytest.mark.parametrize("epsilon", [1e-3, 1e-25])
def test_epsilon_gives_the_same_status_in_fit_and_descend(epsilon, x64):
    run = lj.descend(*B, 0.2, 1000, epsilon=epsilon)
    history = lj.fit(*B, solver=lj.Descent(0.2, 1000, "none", epsilon=epsilon)).history
    expected = lj.Status.UNFINISHED if epsilon == 1e-3 else lj.Status.CONVERGED
    assert run.status == history.status == expected


@pytest.mark.parametrize("degree", [25, 32])
def test_a_high_degree_arrives(degree):
    x = np.linspace(0, 1, 300)
    y = np.sin(9 * x) + 0.1 * np.resize(Y, 300)
    model = lj.fit(x, y, degree=degree)
    assert_allclose(model.predict(x), np.polynomial.Chebyshev.fit(x, y, degree)(x), atol=1e-4)
    assert model.history.converged


@pytest.mark.parametrize(
    "solver",
    [
        lj.Descent(
            0.3,
            300,
            optimizer=lambda a: optax.sgd(optax.warmup_cosine_decay_schedule(0, a, 20, 999)),
        ),
        lj.Descent(0.3, optimizer=lambda a: optax.sgd(lambda step: a * (step >= 20))),
    ],
)
def test_a_schedule_may_start_from_nothing(solver):
    assert_allclose(lj.fit(X, Y, solver=solver).theta, lstsq(X, Y), rtol=1e-6)


def test_optimisers_are_known_by_what_they_do():
    lasso = lj.fit(X, Y, l1=0.1, solver=lj.Descent(optimizer=lambda a: optax.sgd(a)))
    assert_allclose(lasso.theta, lj.fit(X, Y, l1=0.1, solver=lj.Exact()).theta, atol=1e-7)
    noisy = lj.Descent(steps=300, optimizer=lambda a: optax.noisy_sgd(a, 1e-6, key=0))
    assert_allclose(lj.fit(X, Y, solver=noisy).theta, lstsq(X, Y), atol=0.01)


def test_small_batches_that_still_fall_are_unfinished():
    for seed in range(5):
        history = lj.fit(X, Y, solver=lj.Descent(1e-4, 500, batch_size=4, seed=seed)).history
        assert history.status == lj.Status.UNFINISHED


def test_programs_are_shared_among_shapes_and_bounded_in_number(monkeypatch):
    lj.fit(*problem(50, 9))
    with compilations() as compiled:
        for columns in [*range(10, 17), *range(80, 90)]:
            lj.fit(*problem(100 + columns, columns))
    assert not compiled
    monkeypatch.setattr(compiling, "MAX_PROGRAMS", 2)
    double, client = compiling.bounded_jit(lambda x: 2 * x), jax.devices()[0].client
    before = len(client.live_executables())
    for size in range(1, 9):
        double(np.ones(size, np.float32))
    assert len(client.live_executables()) <= before + 3


def test_this_release_of_xla_knows_the_options_for_compiling_cheaply():
    assert compiling._cheap_options(0)
