"""A loss that the user writes needs no tuning, and is never mistaken for another."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import linreg_jax as lj
from tests.loss_cases import awkward, fit, least_pinball
from tests.oracles import problem, with_ones


def poisson(predictions, y):
    return jnp.exp(predictions) - y * predictions


def expectile(predictions, y):
    return jnp.where(y > predictions, 0.9, 0.1) * (y - predictions) ** 2


def cauchy(predictions, y):
    return jnp.log1p((y - predictions) ** 2)


@pytest.mark.parametrize("loss", [poisson, expectile, cauchy, optax.losses.log_cosh])
def test_a_smooth_loss_of_ones_own_needs_no_tuning(loss, both_ways, x64):
    x, y = problem(1500, 2)
    y = np.random.default_rng(0).poisson(np.exp(5 + x @ [1, 0.5])) if loss is poisson else y
    model = fit(x * [1e4, 1e-4], y, loss)
    cost = jax.jit(jax.value_and_grad(lambda theta: loss(with_ones(x) @ theta, y).mean()))
    peer = minimize(cost, np.array([3.0, 0, 0]), jac=True, tol=1e-12).x
    assert_allclose(model.theta * [1, 1e4, 1e-4], peer, atol=1e-6)
    assert model.history.converged and model.loss == loss.__name__ and model.stderr is None


@pytest.mark.parametrize(("above", "below"), [(0.9, 0.1), (1, 1)])
def test_a_pinball_loss_of_ones_own_is_solved_exactly(above, below):
    x, y, ones = awkward("whole numbers")
    model = fit(x, y, lambda p, y: jnp.maximum(above * (y - p), below * (p - y)))
    least = (above + below) * least_pinball(x, y, above / (above + below), ones)
    assert_allclose(model.history.costs[-1], least, rtol=1e-10)
    assert model.history.converged


@pytest.mark.filterwarnings("ignore:Descent stopped")
def test_a_loss_that_is_a_pinball_on_most_rows_is_not_taken_for_one():
    x, y, _ = awkward("heavy tails", 300)
    edge = np.sort(y)[-3]
    model = fit(x, y, lambda p, y: jnp.where(y > edge, 0.1 * (p - y) ** 2, abs(p - y)))
    r = y - model.predict(x)
    assert_allclose(model.history.costs[-1], np.where(y > edge, 0.1 * r**2, abs(r)).mean())
    assert model.history.steps < 100


def test_a_loss_whose_parameter_has_changed_is_compiled_anew():
    x, y = np.arange(4.0) % 2, np.array([0.0, 0, 1, 1])

    def expectile(p, y):
        return jnp.where(y > p, share, 1 - share) * (y - p) ** 2

    for share in 0.25, 0.25 + 1e-9:
        assert_allclose(fit(x, y, expectile).theta[0], share, rtol=1e-10)


def test_a_plateau_is_not_called_converged():
    x, y = problem()
    with pytest.warns(lj.FitWarning, match="unfinished"):
        fit(x, 1e6 * y, lambda p, y: jnp.minimum((p - y) ** 2, 1.0))


@pytest.mark.parametrize("way", ["sparse", "batches", "descend"])
def test_every_way_of_fitting_sees_that_a_losses_parameter_has_changed(way, monkeypatch):
    monkeypatch.setattr("linreg_jax.fitting.routes.MAX_FACTORED", 0)
    x, y = problem(features=1)
    x, settings = (x - x.mean()) / x.std(), {}

    def shifted(predictions, y):
        return (predictions - y - settings["shift"]) ** 2 / 2

    def intercept(shift):
        settings["shift"] = shift
        if way == "descend":
            return lj.descend(x, y, 0.5, 100, loss=shifted).theta[0]
        if way == "sparse":
            return lj.fit(scipy.sparse.csr_array(x), y, solver=lj.Descent(loss=shifted)).theta[0]
        solver = lj.Descent(0.5, 100, batch_size=len(y), loss=shifted)
        return lj.fit(x, y, solver=solver).theta[0]

    assert_allclose([intercept(1.0), intercept(3.0)], y.mean() + np.array([1, 3]), 1e-4)
