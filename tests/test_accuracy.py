import json

import numpy as np
import pytest

import linreg_jax as lj
from tests.oracles import digits, problem, rational_fit

NIST = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{i}" for i in range(1, 6)),
]
pytestmark = pytest.mark.parametrize("solver", [lj.Descent(), lj.Exact()], ids=["descent", "exact"])


def certified(data, name):
    return json.loads((data / "nist/certified.json").read_text())[name]


@pytest.mark.parametrize("name", NIST)
def test_nist(data, name, solver):
    truth = certified(data, name)
    options = {"degree": truth["degree"], "intercept": truth["intercept"], "solver": solver}
    model, first = lj.fit(data / f"nist/{name}.csv", "y", **options), 1 - truth["intercept"]
    assert digits(model.theta[first:], truth["coefficients"]) >= 13
    assert digits(model.stderr[first:], truth["standard_errors"]) >= 10
    assert digits(model.residual_sd, truth["residual_sd"]) >= 10
    assert digits(model.r2, truth["r_squared"]) >= 10


def test_filips_powers_as_plain_columns(data, solver):
    y, x = np.loadtxt(data / "nist/Filip.csv", delimiter=",", skiprows=1).T
    model = lj.fit(x[:, None] ** np.arange(1, 11), y, solver=solver)
    assert digits(model.theta, certified(data, "Filip")["coefficients"]) >= 7


@pytest.mark.parametrize("seed", range(4))
def test_high_degrees_against_exact_arithmetic(seed, solver):
    random = np.random.default_rng(seed)
    x = random.uniform(3, 9, 40) * 10.0 ** random.integers(-3, 4)
    y = np.sin(x / x.std()) + 0.01 * random.normal(size=40)
    theta, residual_sd = rational_fit(x, y, degree=8 + seed)
    model = lj.fit(x, y, degree=8 + seed, solver=solver)
    assert digits(model.theta, theta) >= 13 and digits(model.residual_sd, residual_sd) >= 12


@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
@pytest.mark.parametrize("copies", [1, 200])
def test_ill_conditioned_columns_against_exact_arithmetic(condition, copies, solver):
    x, y = problem(30, 6)
    u, _, v = np.linalg.svd(x, full_matrices=False)
    x = (u * np.geomspace(1, 1 / condition, 6)) @ v
    model = lj.fit(np.tile(x, (copies, 1)), np.tile(y, copies), solver=solver)
    assert digits(model.theta, rational_fit(x, y)[0]) >= 11


@pytest.mark.parametrize("copies", [1, 1000])
def test_a_nearly_exact_fit_keeps_its_residual_deviation(copies, solver):
    x, y = problem(30, 3, noise=1e-10)
    expected = rational_fit(x, y)[1] * np.sqrt(26 * copies / (30 * copies - 4))
    model = lj.fit(np.tile(x, (copies, 1)), np.tile(y, copies), solver=solver)
    assert digits(model.residual_sd, expected) >= (12 if copies == 1 else 5)
