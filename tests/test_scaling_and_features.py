import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import linreg_jax as lj
from tests.oracles import lstsq, problem

SCALINGS = ["standard", "range", "mean", "whiten", "none"]


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ("range", [1 / 6, 2 / 6, 7 / 6, 6 / 6]),
        ("mean", [-3 / 6, -2 / 6, 3 / 6, 2 / 6]),
        ("standard", np.array([-3, -2, 3, 2]) / 6.5**0.5),
        ("none", [1, 2, 7, 6]),
    ],
)
def test_scalings_by_hand(scaling, expected):
    assert_allclose(lj.fit_scaler([1, 2, 7, 6], scaling).transform([1, 2, 7, 6]), expected, 1e-6)
    weighted = lj.fit_scaler([1, 2, 7, 6, np.nan], scaling, weights=[2, 2, 2, 2, 0])
    assert_allclose(weighted.transform([1, 2, 7, 6]), expected, 1e-6)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_way_back_to_the_datas_units(scaling, x64):
    x, y = problem(targets=2)
    x = np.cumsum(x, axis=1) * [1e-3, 1, 1e3]
    scaler = jax.jit(lambda x: lj.fit_scaler(x, scaling))(x)
    assert_allclose(scaler.unscale(lj.solve(scaler.transform(x), y)), lstsq(x, y), rtol=1e-8)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_equivalent_rows_act_as_the_scaled_data(scaling, x64):
    x, y = problem()
    x[:, 1] = 0.1
    real = lj.descend(lj.fit_scaler(x, scaling).transform(x), y, 0.1, 30).costs
    assert_allclose(
        lj.descend(*lj.equivalent_rows(x, y, scaling=scaling), 0.1, 30).costs, real, 1e-9
    )


def test_whitening_zeroes_what_is_constant_or_redundant():
    x, _ = problem(7, 2)
    x = np.c_[x[:, 0], np.full(7, 0.1), 3 * x[:, 0], x.sum(axis=1)]
    white = lj.fit_scaler(x, "whiten").transform(x)
    assert_allclose(np.cov(white.T, ddof=0), np.diag([1, 0, 0, 1]), atol=1e-5)
    assert_allclose(lj.fit_scaler(x).transform(x)[:, 1], 0, atol=1e-7)
    # The sum of squares is fixed, whatever the data, so its gradient is 0.
    by_data = jax.grad(lambda x: (lj.fit_scaler(x, "whiten").transform(x) ** 2).sum())(x)
    assert_allclose(by_data, 0, atol=1e-4)


def test_polynomial_is_scikit_learns(x64):
    x, _ = problem()
    assert_allclose(lj.polynomial(x, 4), PolynomialFeatures(4, include_bias=False).fit_transform(x))
    with jax.enable_x64(False):
        assert lj.polynomial(np.array([2000], np.int32), 3)[0, 2] == 8e9


def test_a_huge_design_is_refused_with_its_size():
    with pytest.raises(ValueError, match="96,560,645 columns"):  # C(105, 5) − 1
        lj.fit(np.zeros((3, 100)), np.zeros(3), degree=5)
    with pytest.raises(ValueError, match="20,001 columns"):
        lj.fit(np.zeros((3, 20_001)), np.zeros(3))


@given(
    cuts=st.lists(st.integers(1, 59), max_size=5, unique=True), offset=st.sampled_from([0, 1.7e9])
)
def test_moments_merge_however_the_rows_are_cut(cuts, offset):
    (x, y), weights = problem(), np.linspace(0.5, 3, 60)
    x = x + offset
    parts = [
        lj.moments(x[i], y[i], weights=weights[i]) for i in np.split(np.arange(60), sorted(cuts))
    ]
    merged = sum(parts)
    expected = np.cov(np.c_[x - offset, y].T, aweights=weights, ddof=0)
    assert_allclose(merged.covariance, expected[:3], atol=1e-13)
    assert_allclose(merged.y_variance, expected[3, 3])
    assert merged.rows == 60


@pytest.mark.parametrize("scaling", ["standard", "whiten"])
def test_padding_of_nan_leaves_a_scaler_differentiable(scaling):
    x, y = problem(20)
    weights = np.arange(20.0) < 15

    def slope(x, y, weights):
        scaled = lj.fit_scaler(x, scaling, weights=weights).transform(x)
        return lj.solve(scaled, y, weights=weights, l2=0.1)[1]

    padded = jax.grad(slope)(np.where(weights[:, None], x, np.nan), y, 1.0 * weights)
    assert_allclose(padded[:15], jax.grad(slope)(x[:15], y[:15], None), atol=1e-4)
