import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

import linreg_jax as lj
from tests.oracles import lstsq, problem, with_ones

TALL, WIDE, L2S = (14, 4, 2), (7, 12, 2), np.array([1e-5, 0.03, 2.0])


def refitted(x, y, weights, l2s):
    """Leave each row out in turn, and keep the penalty on the sum of squares."""
    total, errors = weights.sum(), np.zeros((len(l2s), y.shape[1]))
    for i, weight in enumerate(weights):
        others = weights * (np.arange(len(x)) != i)
        thetas = [lstsq(x, y, others, l2 * total / others.sum()) for l2 in l2s]
        errors += weight / total * (with_ones(x)[i] @ np.array(thetas) - y[i]) ** 2
    return np.array([lstsq(x, y, weights, l2) for l2 in l2s]), errors


@given(
    shape=st.sampled_from([TALL, WIDE]),
    kind=st.sampled_from(["plain", "in any units", "repeated"]),
    seed=st.integers(0, 1000),
)
def test_the_errors_are_those_of_refitting_without_each_row(shape, kind, seed):
    (x, y), weights = problem(*shape, seed=seed), (seed + np.arange(shape[0])) % 4.0
    if kind == "in any units":
        x = 100 + x * np.geomspace(0.01, 1000, shape[1])
    if kind == "repeated":
        x[:, 1], x[:, 2], x[1] = x[:, 0], 1, x[0]
    with jax.enable_x64(True):
        path = jax.device_get(lj.ridge_path(x, y, L2S, weights=weights))
    thetas, errors = refitted(x, y, weights, L2S)
    assert_allclose(path.thetas, thetas, rtol=1e-6, atol=1e-8)
    assert_allclose(path.errors, errors, rtol=1e-6)


def test_each_target_gets_scikit_learns_penalty_in_float32():
    x, y = problem(30, 10, 3)
    y[:, 1] += 9 * np.sin(np.arange(30) ** 2)
    path = lj.ridge_path(x, y, L2S, intercept=False)
    peer = RidgeCV(30 * L2S, fit_intercept=False, alpha_per_target=True).fit(x, y)
    assert len(set(peer.alpha_)) > 1
    assert_allclose(path.best_l2, peer.alpha_[None] / 30, rtol=1e-6)
    assert_allclose(path.best_theta, np.r_[[[0, 0, 0]], peer.coef_.T], atol=1e-5)
    assert_allclose(path.errors.min(axis=0), -peer.best_score_, rtol=1e-5)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_derivatives_where_eigenvalues_repeat(shape, x64):
    (_, y), random, h = problem(*shape), np.random.default_rng(1), 1e-6
    point = np.eye(*shape[:2]), y, np.ones(shape[0]), L2S + 0.01

    def total(thetas, errors):
        return (thetas**2).sum() + errors.sum()

    def ours(x, y, weights, l2s):
        return total(*lj.ridge_path(x, y, l2s, weights=weights)[1:3])

    for i, gradient in enumerate(jax.jit(jax.grad(ours, range(4)))(*point)):
        direction = random.normal(size=gradient.shape)
        ends = [refitted(*point[:i], point[i] + s * direction, *point[i + 1 :]) for s in (h, -h)]
        expected = (total(*ends[0]) - total(*ends[1])) / 2 / h
        assert_allclose(np.sum(np.array(gradient) * direction), expected, rtol=1e-5)


def test_what_cannot_be_known_is_nan(x64):
    (x, y), ones, l2s = problem(*TALL), np.ones(14), np.array([0, 0.03, 2])
    x[:, 0] = np.arange(14) == 3  # with no penalty, only row 3 tells this slope
    path = lj.ridge_path(x, y, l2s, weights=ones)
    assert np.isnan(path.errors).any(axis=1).tolist() == [True, False, False]
    assert_allclose(path.thetas[0], lstsq(x, y))
    x, y = problem(*WIDE)
    x[:, 5] *= 1e17  # which hides the other columns from any decomposition
    assert np.isnan(lj.ridge_path(x, y, L2S, weights=ones[:7]).thetas).all()


@pytest.mark.parametrize("l2s", [0.1, [], [-1.0]])
def test_bad_penalties_are_refused(l2s):
    with pytest.raises(ValueError, match="l2s must be a list"):
        lj.ridge_path(*problem(), l2s)


def test_a_far_out_row_does_not_rule_out_the_small_penalties():
    x, y = problem(200, 4)
    x[:, 0], l2s = 1e4 * (np.arange(200) == 0), np.array([1e-3, 1e-1, 10, 1e3])
    errors = refitted(x, y[:, None], np.ones(200), l2s)[1]
    assert lj.ridge_path(x, y, l2s).best_l2 == pytest.approx(l2s[errors.argmin()])
