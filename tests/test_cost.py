import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import B, lstsq, problem


def test_textbook_predictions():
    sizes = [2104, 1416, 1534, 852, 1125, 750, 1822]
    assert lj.hypothesis([-40, 0.25], sizes).tolist() == [
        486,
        314,
        343.5,
        173,
        241.25,
        147.5,
        415.5,
    ]


def test_course_costs(data, x64):
    x, y = np.loadtxt(data / "course/ex1data1.txt", delimiter=",").T
    assert_allclose([lj.cost([0, 0], x, y), lj.cost([-1, 2], x, y)], [32.0727338775, 54.2424550820])


def test_cost_by_hand():
    # At θ = (1, 3) the errors on B are 0, 1, 2, 3.
    assert lj.cost([1, 3], *B) == 14 / 8
    assert lj.cost([1, 3], *B, l2=2, l1=0.5) == 14 / 8 + 9 + 1.5
    assert lj.cost([1, 3], *B, weights=[0, 3, 0, 1]) == (3 + 9) / 8
    assert lj.cost([1, 3], *B, loss=optax.huber_loss) == (0.5 + 1.5 + 2.5) / 4
    assert lj.cost([[1, 1], [3, 3]], B[0], np.c_[B[1], B[1]]) == 14 / 4


@given(
    shape=st.sampled_from([(1, 1, None), (40, 3, None), (3, 6, 2)]),
    dtype=st.sampled_from([np.float32, np.float64]),
    powers=st.tuples(*[st.integers(-5, 5)] * 3),
    weighted=st.booleans(),
    l2=st.sampled_from([0.0, 0.7]),
    seed=st.integers(0, 1000),
)
def test_autodiff_matches_the_closed_form(shape, dtype, powers, weighted, l2, seed):
    (x, y), random = problem(*shape, seed=seed), np.random.default_rng(seed)
    theta = random.normal(size=(shape[1] + 1, *y.shape[1:]))
    arrays = [
        (a * 10.0**power).astype(dtype) for a, power in zip((theta, x, y), powers, strict=True)
    ]
    weights = random.uniform(0.1, 9, len(x)) if weighted else None
    with jax.enable_x64(dtype == np.float64):
        assert (
            jax.jit(lj.check_gradient)(*arrays, weights=weights, l2=l2) < 16 * np.finfo(dtype).eps
        )


def test_the_check_passes_at_the_optimum_and_fails_a_wrong_gradient():
    x, y = problem()
    y = y + 1e3

    def wrong(*arguments, **keywords):
        return lj.analytic_gradient(*arguments, **keywords).at[2].multiply(1.01)

    assert lj.check_gradient(lstsq(x, y), x, y) < 1e-6
    assert lj.check_gradient(np.zeros(4), x, y) < 1e-6
    assert lj.check_gradient(np.zeros(4), x, y, gradient=wrong) > 1e-3


@pytest.mark.parametrize("gradient", [lj.analytic_gradient, jax.grad(lj.cost)])
def test_a_row_of_weight_zero_is_absent_even_with_nan(gradient):
    found = gradient(jnp.zeros(2), B[0], [1, 3, np.nan, 7], weights=[1, 1, 0, 1])
    assert_allclose(found, [-11 / 3, -8], rtol=1e-6)


def test_the_derivative_by_a_zero_weight_is_the_rows_influence():
    by_weights = jax.grad(lambda w: lj.cost([1, 3], *B, weights=w))(jnp.array([1.0, 1, 1, 0]))
    assert_allclose(by_weights[3], (9 / 2 - 5 / 6) / 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("theta", "x", "y"),
    [([1, 2], B[0], B[1][:, None]), ([1, 2, 3], *B), ([1, 2], B[0], B[1][:3]), ([1, 2], [], [])],
)
def test_shapes_never_broadcast(theta, x, y):
    with pytest.raises(ValueError):
        lj.cost(theta, x, y)


def test_dtypes_follow_jax():
    assert lj.hypothesis([0, 1], np.array([3_000_000_000])).tolist() == [3e9]
    assert lj.cost([0, 1], *(jnp.asarray(a, jnp.bfloat16) for a in B)).dtype == jnp.float32
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        single = [a.astype(np.float32) for a in B]
        assert lj.cost([0, 1], *single, l2=0.5).dtype == jnp.float32
        assert lj.descend(*single, steps=3).theta.dtype == lj.solve(*single).dtype == jnp.float32
        assert lj.cost([0, 1], *B).dtype == jnp.float64
