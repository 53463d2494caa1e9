"""Which columns `solve` keeps."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import digits, lstsq, problem, rational_fit
from tests.test_redundancy import ROUNDINGS, real_terms


def totals(rounding):
    """Give problems whose third column is the rounded sum of the others, some with heavy tails."""
    a, b, noise = np.stack([np.random.default_rng(i).normal(size=(3, 600)) for i in range(20)], 1)
    a[10:] = np.exp(2 * a[10:])
    noise[10:] *= a[10:]
    return ROUNDINGS[rounding](np.stack([a, b, a + b], axis=2)).astype(float), a + noise


@jax.jit
@jax.vmap
def with_derivative_by_y(x, y):
    return jax.jvp(lambda y: lj.solve(x, y), (y,), (y[::-1],))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_rounded_total_gets_zero_under_jit_vmap_and_derivatives(rounding, x64):
    xs, ys = totals(rounding)
    for x, y, *found in zip(xs, ys, *map(np.array, with_derivative_by_y(xs, ys)), strict=True):
        expected = lstsq(x[:, :2] - x[0, :2], np.c_[y, y[::-1]])[1:]
        assert_allclose(np.transpose(found)[1:], [*expected, [0, 0]], rtol=1e-7)


def test_what_is_as_small_as_rounding_stays_if_it_explains_the_target(x64):
    xs, ys = totals("10 digits")
    left = xs[0] @ [-1, -1, 1]
    ys[0] += left / left.std()
    thetas = with_derivative_by_y(xs, ys)[0]
    assert_allclose(thetas[0], rational_fit(xs[0], ys[0])[0], rtol=1e-3)
    assert not np.array(thetas)[1:, 3].any()


@pytest.mark.parametrize("rounding", ["float32, and then widened", "10 digits of large values"])
def test_a_rounded_total_gets_zero_in_float32(rounding):
    for x, y in zip(*totals(rounding), strict=True):
        assert_allclose(lj.solve(x, y)[1:], [*lstsq(x[:, :2] - x[0, :2], y)[1:], 0], atol=0.01)


def test_real_terms_of_float32_columns_stay():
    columns, _, y, _ = real_terms("times", random := np.random.default_rng(0))
    x, y, noise = np.c_[columns["a"], columns["b"]], np.float32(y), random.normal(size=600)
    assert_allclose(lj.solve(x, y)[1:], lstsq(np.float64(x - x[0]), y)[1:], rtol=0.01)
    assert lj.solve(x, np.float32(noise))[2] == 0
    steps = np.arange(600) % 2
    x = np.float32(np.c_[noise, 1.7e9 + 128 * steps])
    assert_allclose(lj.solve(x, np.float32(noise + 256 * steps))[1:], [1, 2], rtol=1e-5)


@pytest.mark.parametrize("convert", [np.float64, np.int64, jnp.int32])
def test_times_within_a_minute_are_centred_before_they_are_rounded(convert):
    seconds = np.arange(60)
    times = convert(1_700_000_000 + seconds)
    assert_allclose(lj.solve(times, convert(1_700_000_000 + 2 * seconds)), [-1.7e9, 2], rtol=1e-6)


def test_indicators_and_constants_in_many_float32_rows():
    for seed in range(6):
        g, h = np.random.default_rng(seed).integers(0, [[3], [4]], (2, 3000))
        x = np.float32(np.c_[np.eye(3)[g], np.eye(4)[h], np.full((3000, 2), [3.3, 1234567])])
        weights, kept = np.float32(1 + seed % 2 * np.sin(np.arange(3000))), [0, 1, 3, 4, 5]
        expected = np.zeros(10)
        expected[[0, 1, 2, 4, 5, 6]] = lstsq(x[:, kept], g * h, weights)
        assert_allclose(lj.solve(x, np.float32(g * h), weights=weights), expected, atol=1e-3)


@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
def test_ill_conditioned_columns_all_stay(condition, x64):
    x, y = problem(30, 6)
    u, _, v = np.linalg.svd(x, full_matrices=False)
    x = (u * np.geomspace(1, 1 / condition, 6)) @ v
    assert digits(lj.solve(x, y), rational_fit(x, y)[0]) >= 14 - np.log10(condition)


def test_filips_powers_all_stay(data, x64):
    y, x = np.loadtxt(data / "nist/Filip.csv", delimiter=",", skiprows=1).T
    truth = json.loads((data / "nist/certified.json").read_text())["Filip"]["coefficients"]
    assert digits(lj.solve(x[:, None] ** np.arange(1, 11), y), truth) >= 6
