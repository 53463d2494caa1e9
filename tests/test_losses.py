"""Huber's loss and quantiles, against peers and the optimality conditions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.sklearn import Regressor
from tests.loss_cases import awkward, fit, least_pinball, pinball, standardised
from tests.oracles import compilations, problem, with_ones

KINDS = [
    *("heavy tails", "whole numbers", "counts", "mostly zeros", "zeros in one level", "weights"),
    *("rare indicators", "noise that differs", "sorted", "times"),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_a_quantile_reaches_the_linear_programmes_cost(kind, tau, both_ways):
    x, y, weights = awkward(kind)
    model, least = fit(x, y, lj.Quantile(tau), weights=weights), least_pinball(x, y, tau, weights)
    reached = np.average(pinball(y - model.predict(x), tau), weights=weights)
    assert_allclose(
        [reached, model.history.costs[-1]], least, rtol=1e-7 if kind == "times" else 1e-10
    )
    assert model.history.status == lj.Status.CONVERGED


@pytest.mark.parametrize("kind", KINDS)
def test_huber_balances_the_clipped_residuals_at_its_own_delta(kind, both_ways):
    x, y, weights = awkward(kind)
    model = fit(x, y, lj.Huber(), weights=weights)
    residuals, delta = y - model.predict(x), model.loss.delta
    balance = weights * np.clip(residuals / delta, -1, 1) @ with_ones(standardised(x, weights)[0])
    assert abs(balance).max() < 1e-4 * weights.sum() ** 0.5
    assert model.history.status == lj.Status.CONVERGED
    if model.stderr is not None:
        within = [abs(residuals) < side * 0.6745 * delta / 1.345 for side in (0.99, 1.01)]
        slack = 0.1 / len(y) ** 0.5 * (both_ways == "by passes")
        low, high = np.average(within, axis=1, weights=weights)
        assert low - slack <= 0.5 <= high + slack


def test_huber_is_statsmodels_rlm(both_ways):
    x, y, _ = awkward("heavy tails")
    model, peer = fit(x, y, lj.Huber()), sm.RLM(y, with_ones(x)).fit(tol=1e-14, conv="coefs")
    rtol = 1e-8 if both_ways == "in memory" else 3e-3
    assert_allclose(model.theta, peer.params, atol=rtol / 10)
    assert_allclose([*model.stderr, model.residual_sd], [*peer.bse, peer.scale], rtol=rtol)


@pytest.mark.parametrize("loss", [lj.Huber(), lj.Quantile(0.3), optax.huber_loss])
def test_how_far_an_outlier_lies_does_not_matter(loss, both_ways):
    x, y = problem(1500)
    near, *far = (
        fit(x, np.where(np.arange(1500) % 100, y, fill), loss) for fill in (1e3, 1e12, 9.97e36)
    )
    assert_allclose([model.theta for model in far], [near.theta] * 2, atol=1e-4)
    assert abs(near.theta[0] - 2) < 0.4 and all(model.history.converged for model in far)


@pytest.mark.parametrize("shape", [(1500, 6), (30, 50)])
def test_quantiles_under_l1_have_exact_zeros(shape, both_ways):
    x, y = problem(*shape)
    model, ones = fit(x, y, lj.Quantile(0.7), l1=0.15), np.ones(len(y))
    penalty = 0.15 * abs(model.theta[1:]) @ x.std(axis=0)
    reached = pinball(y - model.predict(x), 0.7).mean() + penalty
    assert_allclose(reached, least_pinball(x, y, 0.7, ones, l1=0.15), rtol=1e-10)
    assert model.history.converged and (model.theta == 0).any() and model.stderr is None


@pytest.mark.parametrize("shape", [(1500, 4), (12, 20)])
def test_quantiles_under_l2_meet_the_dual_bound(shape, both_ways):
    x, y = problem(*shape)
    model, z = fit(x, y, lj.Quantile(0.7), l2=0.3), standardised(x, np.ones(len(y)))[0]
    slopes, excess = model.theta[1:] * x.std(axis=0), y - model.predict(x)
    # The rows on the plane must be able to balance the others and the penalty.
    on_plane, design = abs(excess) < 1e-9, with_ones(z) / len(y)
    left = np.r_[0, 0.3 * slopes] - (0.7 - (excess < 0))[~on_plane] @ design[~on_plane]
    duals = np.linalg.lstsq(design[on_plane].T, left)[0]
    assert_allclose(duals @ design[on_plane], left, atol=1e-8)
    assert ((duals > -0.3 - 1e-6) & (duals < 0.7 + 1e-6)).all() and model.history.converged


@pytest.mark.parametrize(("l1", "l2"), [(0.05, 0), (0, 0.2), (0.05, 0.1)])
@pytest.mark.parametrize("shape", [(1500, 6), (25, 40)])
@pytest.mark.parametrize("intercept", [True, False])
def test_huber_under_penalties_meets_the_optimality_conditions(l1, l2, shape, intercept, both_ways):
    x, y = problem(*shape)
    x[:, 1], y[::20] = 2 * x[:, 0], y[::20] + 40
    model = fit(x, y, lj.Huber(0.4), l1=l1, l2=l2, intercept=intercept)
    scale = x.std(axis=0) if intercept else np.sqrt((x**2).mean(axis=0))
    slopes, pulls = model.theta[1:] * scale, np.clip(model.predict(x) - y, -0.4, 0.4)
    gradient = pulls @ x / scale / len(y) + l2 * slopes
    assert_allclose((gradient + l1 * np.sign(slopes))[slopes != 0], 0, atol=1e-8)
    assert (abs(gradient[slopes == 0]) <= l1 + 1e-8).all() and model.history.converged
    assert abs(pulls.mean()) < 1e-8 if intercept else model.theta[0] == 0


def test_a_quantile_far_in_the_tail_of_many_rows():
    random = np.random.default_rng(1)
    x = random.normal(size=(100_000, 3))
    y = 1 + x @ [1, 2, 3] + random.normal(size=len(x))
    r = y - (model := fit(x, y, lj.Quantile(0.001))).predict(x)
    assert model.history.converged
    assert (r < -1e-9).sum() <= 100 <= (r < 1e-9).sum()


@pytest.mark.parametrize("fill", [9.97e36, -9999])
def test_huber_holds_when_a_third_of_the_rows_are_fill_values(fill, both_ways):
    x = (random := np.random.default_rng(8)).normal(size=(900, 2))
    y = np.where(np.arange(900) % 3, 1 + x @ [1, 2] + random.normal(size=900), fill)
    model = fit(x, y, lj.Huber())
    assert_allclose(model.theta[1:], [1, 2], atol=0.3)
    assert abs(model.theta[0] - 1) < 2


@pytest.mark.parametrize("loss", [lj.Huber(), lj.Quantile()])
def test_a_level_of_fill_values_is_named(loss):
    x, y, _ = awkward("rare indicators", 300)
    with pytest.raises(ValueError, match=r'"x4" singles out rows.*fill value'):
        fit(x, np.r_[9.97e36, y[1:]], loss)


def test_any_l1_above_one_leaves_the_quantile_of_y():
    x, y, _ = awkward("heavy tails", 301)
    model = fit(x, y, lj.Quantile(), l1=1e9)
    assert model.history.converged
    assert_allclose(model.theta, [np.median(y), 0, 0, 0])


def test_losses_of_several_targets():
    assert_allclose(lj.Huber((1.0, 2.0))(jnp.full((1, 2), 3.0), 0.0), [[2.5, 4]])
    assert_allclose(lj.Quantile((0.1, 0.9))(0.0, np.ones((1, 2))), [[0.1, 0.9]])
    x, y, _ = awkward("heavy tails", 50)
    with pytest.raises(ValueError, match="2 values for 1 target"):
        fit(x, y, lj.Quantile((0.1, 0.9)))
    with pytest.raises(ValueError, match="mixes the targets"):
        fit(x, np.c_[y, y], lambda p, y: (p - y) ** 2 + (p - p.mean(-1, keepdims=True)) ** 2)


def test_a_delta_far_below_the_noise_still_converges(both_ways):
    x, y = problem(1500)
    model = fit(x, 1e5 * y, optax.huber_loss)
    assert_allclose(np.clip(model.predict(x) - 1e5 * y, -1, 1) @ with_ones(x), 0, atol=1e-3)
    assert model.history.converged


@pytest.mark.parametrize(
    "loss",
    [lj.Huber(), lj.Quantile(0.8), functools.partial(optax.huber_loss, delta=np.array([[1, 2e8]]))],
    ids=["huber", "quantile", "own"],
)
def test_each_target_has_its_own_scale(loss, both_ways, tmp_path):
    x, y, _ = awkward("heavy tails")
    fit(x, np.c_[y, 2e8 * y], loss).save(tmp_path / "model.json")
    model = lj.load(tmp_path / "model.json")
    assert_allclose(model.theta[:, 1], 2e8 * model.theta[:, 0], atol=2e4)
    assert "R²" not in model.summary() and np.isnan(model.r2).all()
    if isinstance(loss, lj.Huber):
        assert_allclose(model.loss.delta, 1.345 * model.residual_sd)
    else:
        assert model.loss == (loss if isinstance(loss, lj.Quantile) else "huber_loss")


@pytest.mark.parametrize(
    "keywords", [{"alpha": 1.0}, {"optimizer": optax.adam}, {"optimizer": optax.lbfgs}]
)
def test_a_loss_under_a_manual_descent(keywords, both_ways):
    x, y, _ = awkward("heavy tails")
    model = lj.fit(x, y, solver=lj.Descent(loss=lj.Huber(1.5), **keywords))
    assert_allclose(np.clip(model.predict(x) - y, -1.5, 1.5) @ with_ones(x) / len(y), 0, atol=1e-7)
    assert model.history.converged


def test_new_rows_columns_and_parameters_compile_nothing():
    def fits(rows, columns, value):
        x, y = problem(rows, columns)
        for loss in lj.Huber(), lj.Huber(value), lj.Quantile(value), optax.huber_loss:
            fit(x, y, loss)

    fits(9000, 2, 0.5)
    with compilations() as compiled:
        fits(30, 3, 0.6)
        fits(40_001, 5, 0.7)
    assert not compiled


def test_the_estimator_and_powers():
    x, y, _ = awkward("heavy tails")
    estimator = Regressor(loss=lj.Huber(), degree=2).fit(x[:, :1], y)
    peer = sm.RLM(y, with_ones(x[:, :1] ** [1, 2])).fit(tol=1e-14, conv="coefs")
    assert_allclose([estimator.intercept_, *estimator.coef_], peer.params, atol=1e-8)
    assert_allclose(estimator.model_.stderr, peer.bse, rtol=1e-7)


def test_the_losses_in_the_pure_functions(x64):
    y, x = np.array([1.0, -2, 4, 40, 1e9]), np.zeros(5)
    assert_allclose(lj.cost([0, 0], x[:4], y[:4], loss=lj.Huber(2)), (0.5 + 2 + 6 + 78) / 4)
    assert_allclose(lj.cost([0, 0], x[:4], y[:4], loss=lj.Quantile(0.9)), (40.5 + 0.2) / 4)
    delta = 1.345 * 3 / 0.6744897501960817
    found = lj.cost([0, 0], x, y, weights=[1, 1, 1, 1, 0], loss=lj.Huber())
    assert_allclose(found, (10.5 + delta * (40 - delta / 2)) / 4)

    x, y, _ = awkward("heavy tails", 200)
    run, peer = lj.descend(x, y, 0.5, 200, loss=lj.Huber()), sm.RLM(y, with_ones(x))
    assert_allclose(run.theta, peer.fit(tol=1e-14, conv="coefs").params, atol=1e-7)
    assert run.status == lj.Status.CONVERGED
    medians = jax.vmap(lambda tau: lj.descend(x, y, 0.05, loss=lj.Quantile(tau)).theta)
    below = y < np.array(medians(jnp.array([0.25, 0.75]))) @ with_ones(x).T
    assert_allclose(below.mean(axis=1), [0.25, 0.75], atol=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lj.Huber(0), "delta is 0"),
        (lambda: lj.Quantile(90), "between 0 and 1"),
        (lambda: lj.Descent(loss=lj.Huber), r"such as lj.Huber\(\)"),
        (lambda: fit(lj.moments(*problem()), None, lj.Huber()), "moments do not hold"),
        (lambda: fit(*problem(), lambda p, y: (p - y).sum()), "one value for each row"),
    ],
)
def test_what_would_be_wrong_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
