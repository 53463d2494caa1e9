import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import linreg_jax as lj
from experiments.__main__ import main as experiments
from linreg_jax import plot
from tests.oracles import B, lstsq, problem


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_diverging_rates_do_not_stretch_the_sweeps_frame(ax):
    result = lj.sweep(*B)
    low, high = plot.sweep(result, ax).get_ylim()
    assert len(ax.lines) == 9 and low > 0 and high < 100 * result.costs[0, 0]
    assert [line.get_linestyle() for line in ax.lines].count("--") == 1


def test_contours_centre_on_the_optimum(ax):
    x, y = problem()
    run = lj.descend(x, y, 0.1, 50, path=True)
    path, optimum = plot.contours(x, y, run, ax).lines
    assert_allclose(path.get_xydata(), run.path[:, 1:3], rtol=1e-6)
    assert_allclose(optimum.get_xydata()[0], lstsq(x, y)[1:3])


def test_the_curve_the_residuals_and_the_coefficients():
    x, y = problem(features=1)
    model, theta, axes = lj.fit(x, y), lstsq(x, y), Figure().subplots(3)
    grid, fitted = plot.curve(model, x, y, axes[0]).lines[0].get_data()
    assert_allclose(fitted, theta[0] + theta[1] * grid)
    assert_allclose(axes[0].collections[0].get_offsets(), np.c_[x, y])
    points = plot.residuals(model, x, y, axes[1]).collections[0].get_offsets()
    assert_allclose(points[:, 1], y - theta[0] - theta[1] * x[:, 0])
    assert_allclose(plot.coefficients(model, axes[2]).lines[0].get_xdata(), theta[1])


def test_the_path_has_the_errors_and_the_folds_mean_coefficients():
    (x, y), l2s = problem(), [10, 0, 0.1, 1]
    result = lj.cross_validate(x, y, l2=l2s, l1=[0, 50], folds=2, shuffle=False)
    top, bottom = plot.path(result, Figure().subplots(2))
    assert_allclose(top.lines[0].get_xydata(), np.c_[[0.1, 1, 10], result.mean[[4, 6, 0]]])
    halves = [(StandardScaler().fit_transform(x[h]), y[h]) for h in (slice(30), slice(30, 60))]
    slopes = [
        np.mean([Ridge(30 * l2).fit(*h).coef_ for h in halves], axis=0) for l2 in (0.1, 1, 10)
    ]
    names = [text.get_text() for text in bottom.get_legend().get_texts()]
    assert_allclose(
        np.transpose([bottom.lines[names.index(f"x{j}")].get_ydata() for j in "123"]), slopes
    )
    with pytest.raises(ValueError, match="two or more values of l1"):
        plot.path(result, penalty="l1")


RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.uniform(18, 80, 90),
        "b": RANDOM.uniform(1, 2, 90),
        "day": pd.date_range("2024-01-01", periods=90),
        "g": list("pqr") * 30,
    }
)
AGE, B_MEAN, DAY = PEOPLE["age"].to_numpy(), PEOPLE["b"].mean(), 19723.0 + np.arange(90)


def curve_of(y, features, feature=None, degree=1):
    """Fit y without noise. Give the curve's label, and the x and y of its line and its points."""
    table = PEOPLE.assign(y=y)
    model = lj.fit(table, "y", features=features, degree=degree, solver=lj.Exact())
    ax = plot.curve(model, table, ax=Figure().add_subplot(), feature=feature)
    both = np.concatenate([ax.lines[0].get_xydata(), ax.collections[0].get_offsets()])
    return ax.get_xlabel(), *both.T


@pytest.mark.parametrize(
    ("features", "degree", "law"),
    [
        (["age", "age^2", "b"], 1, lambda a, b: 6 * a - 0.06 * a**2 + b),
        (["log(age)"], 1, lambda a, b: 3 * np.log(a)),
        (["sqrt(age)", "log(age)", "1/b"], 1, lambda a, b: a**0.5 - 9 * np.log(a) + 1 / b),
        (["age", "b", "age*b"], 1, lambda a, b: a + b + 2 * a * b),
        (["age", "log(age)", "b"], 2, lambda a, b: a * np.log(a) + b**2),
    ],
)
def test_a_column_moves_with_every_term_made_from_it(features, degree, law):
    label, x, y = curve_of(law(AGE, PEOPLE["b"]), features, degree=degree)
    assert label == "age" and (x.min(), x.max()) == (AGE.min(), AGE.max())
    assert_allclose(y, law(x, B_MEAN), rtol=1e-6)


def test_a_curve_along_a_term_a_date_and_a_category():
    label, x, y = curve_of(np.log(AGE) + AGE, ["age", "log(age)"], "log(age)")
    assert label == "log(age)"
    assert_allclose(y, x + np.exp(x))
    label, x, y = curve_of(2 * AGE * PEOPLE["b"], ["age*b"])
    assert label == "age*b"
    assert_allclose(y, 2 * x)
    _, x, y = curve_of(AGE * PEOPLE["b"], ["age*b"], "b")
    assert_allclose(y, AGE.mean() * x)
    _, x, y = curve_of(DAY + (DAY - 19750) ** 2, ["day", "(day-19750)^2"])
    assert_allclose(y, x + (x - 19750) ** 2)
    label, x, y = curve_of(np.tile([1, 5, 2], 30) + AGE, ["g", "age"], "g=q")
    assert label == "g"
    assert_allclose(y, np.array([1, 5, 2])[x.round().astype(int)] + AGE.mean())


def test_a_redundant_term_costs_a_curve_neither_its_band_nor_a_warning(ax):
    x = np.c_[AGE, np.arange(len(AGE)) % 2]  # the square of the second is itself
    y = AGE**2 + PEOPLE["b"].to_numpy()
    _, band = plot.curve(lj.fit(x, y, degree=2), x, y, ax).collections
    assert len(band.get_paths()[0].vertices) > 400


def test_no_curve_where_a_term_would_move_without_its_fellows():
    with pytest.raises(ValueError, match='one of its columns: "age", "b"'):
        curve_of(AGE, ["age", "b", "age*b"], "age*b")
    model = lj.fit(PEOPLE, "b", features=["log(age)", "sqrt(age)"], solver=lj.Exact())
    with pytest.raises(ValueError, match="Pass the table"):
        plot.curve(model, np.c_[np.log(AGE), AGE**0.5], PEOPLE["b"].to_numpy())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("learning-rate", r"\| 0.0001 .* unfinished[\s\S]*\| 0.3 .* converged"),
        ("scaling", r"\| none .* unfinished[\s\S]*\| whiten \| 1 \| 1 \| converged"),
        ("gradient-check", r"\| 1000 \| \S+e-1\d \|"),
        ("polynomial", r"\| 8 \|"),
        ("optimizers", r"\| Adam \| 1 \| \S+ \| 0\.0[1-9][\s\S]*\| Adam \| 64 \| \S+ \| 0\.000"),
        ("double-descent", r"\| 20 \| 0\.[\s\S]*\| 39 \| [1-9].*e-\d\d \|[\s\S]*\| 400 \| 0\.1"),
    ],
)
def test_each_study_writes_a_table_and_a_figure(name, expected, tmp_path):
    experiments([name, "--out", str(tmp_path)])
    assert re.search(expected, (tmp_path / f"{name}.md").read_text("utf-8"))
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_counts_no_time_for_a_wrong_answer():
    from experiments.timing.harness import Contest, Job, compare

    with pytest.raises(ValueError, match="no peer agrees"):
        compare([Job("job", 1, lambda: Contest(lambda: [1.0], {"peer": lambda: [1.1]}))])
