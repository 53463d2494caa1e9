"""Optax's optimisers and schedules under `descend` and `sweep`."""

import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linreg_jax as lj
from linreg_jax import Status
from linreg_jax.core.optimizers import is_plain
from tests.oracles import B, lstsq, problem, with_ones


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam,
        optax.lbfgs,
        lambda alpha: optax.sgd(optax.linear_schedule(alpha, alpha / 2, 100)),
    ],
)
def test_any_optimiser_sweeps(optimizer, x64):
    x, y = problem()
    result = lj.sweep(x, y, [0.03, 0.3], 400, optimizer=optimizer)
    best = np.argmax(result.alphas == result.best_alpha)
    assert result.status[best] == Status.CONVERGED
    assert_allclose(result.thetas[best], lstsq(x, y), atol=1e-6)


def test_a_run_resumes_with_its_optimiser_and_its_batches():
    how = {"alpha": 0.05, "optimizer": optax.adam, "batch_size": 7, "key": jax.random.key(3)}
    half = lj.descend(*problem(), steps=25, **how)
    whole = lj.descend(*problem(), steps=50, **how)
    assert_allclose(lj.descend(*problem(), steps=25, resume=half, **how).theta, whole.theta, 1e-6)
    assert not np.allclose(lj.descend(*problem(), steps=50, **how | {"key": 4}).theta, whole.theta)
    assert_allclose(whole.costs[-1], lj.cost(whole.theta, *problem()), rtol=1e-5)


def warm_up(alpha):
    return optax.sgd(optax.warmup_cosine_decay_schedule(0, alpha, 5, 20, end_value=0.01))


def test_a_schedule_that_needs_alpha_as_a_number():
    alphas, design = [0.05, 0.2], with_ones(B[0])
    for alpha, found in zip(
        alphas, lj.sweep(*B, alphas, 20, optimizer=warm_up).thetas, strict=True
    ):
        theta, decay = np.zeros(2), (1 + np.cos(np.pi * np.arange(15) / 15)) / 2
        for rate in [*(alpha * np.arange(5) / 5), *(0.01 + (alpha - 0.01) * decay)]:
            theta -= rate * design.T @ (design @ theta - B[1]) / 4
        assert_allclose(found, theta, rtol=1e-5)
    with pytest.raises(ValueError, match="optax.scale"):
        jax.jit(lambda alpha: lj.descend(*B, alpha, optimizer=warm_up))(0.1)


def test_an_optimiser_with_a_key_sweeps():
    noisy = functools.partial(optax.noisy_sgd, eta=1e-6, key=0)
    assert_allclose(lj.sweep(*B, [0.1, 0.2], optimizer=noisy).thetas, [[1, 2]] * 2, atol=1e-2)


def test_lbfgs_resumes_on_new_data():
    (x, y), how = problem(seed=1), {"alpha": 1.0, "steps": 30, "optimizer": optax.lbfgs}
    unstarted = lj.descend(x, y, **how | {"steps": 0})  # so that both runs share a compilation
    earlier = lj.descend(*problem(), resume=unstarted, **how)
    run = lj.descend(x, y, resume=earlier, **how)
    assert_allclose(run.costs[0], np.mean((with_ones(x) @ earlier.theta - y) ** 2) / 2, rtol=1e-5)
    assert_allclose(run.theta, lstsq(x, y), atol=2e-3)


@pytest.mark.parametrize(
    ("optimizer", "plain"),
    [
        (lambda a: optax.scale(-a), True),
        (lambda a: optax.sgd(optax.constant_schedule(a), momentum=0.0), True),
        (lambda a: optax.sgd(a / 2), False),
        (lambda a: optax.sgd(a, momentum=0.01), False),
        (lambda a: optax.chain(optax.clip(1e6), optax.sgd(a)), False),
        (lambda a: optax.sgd(optax.piecewise_constant_schedule(a, {10**6: 0.1})), False),
    ],
)
def test_plain_descent_is_known_by_what_it_does(optimizer, plain):
    assert is_plain(optimizer) == plain


def test_l1_and_the_stability_limit_go_with_any_plain_optimiser():
    run = jax.jit(lambda: lj.sweep(*B, [0.2, 0.48], l1=0.5, optimizer=lambda a: optax.sgd(a)))()
    assert_allclose(run.thetas[0], [1.6, 1.6], rtol=1e-5)  # the slope is (2.5 − l1) / 1.25
    assert run.status.tolist() == [Status.CONVERGED, Status.DIVERGED]


def test_a_numpy_seed_and_no_optimiser():
    how = {"alpha": 0.05, "steps": 20, "theta": lstsq(*problem()), "batch_size": 8}
    other = lj.descend(*problem(), key=np.int64(3), optimizer=None, **how)
    assert_array_equal(other.theta, lj.descend(*problem(), key=3, **how).theta)
