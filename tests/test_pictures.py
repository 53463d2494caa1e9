import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import linreg_jax as lj
from experiments.__main__ import main as experiments
from linreg_jax import plot
from linreg_jax.report import page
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


def test_the_report_is_self_contained_and_keeps_text_as_text():
    (x, y), odd = problem(), ["<script>x</script>", r"$\frac$ 価格", "</title><img src=x>"]
    table = {odd[0]: x[:, 0], odd[1]: x[:, 1], odd[2]: y}
    model = lj.fit(table, odd[2])
    html = page(model, model.sample(table))
    assert "<script" not in html and "<img src" not in html and "http:" not in html
    pictures = [base64.b64decode(found) for found in re.findall('base64,([^"]*)', html)]
    texts = {node.text for svg in pictures for node in ElementTree.fromstring(svg).iter()}
    assert len(pictures) == 6 and {odd[0], odd[1]} <= texts


def test_the_reports_size_is_bounded():
    x, y = problem(20_000, 400)
    model = lj.fit(x, y)
    html = page(model, model.sample(x, y))
    assert len(html) < 1_000_000 and "201 more terms" in html


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("learning-rate", r"\| 0.0001 .* unfinished[\s\S]*\| 0.3 .* converged"),
        ("scaling", r"\| none .* unfinished[\s\S]*\| whiten \| 1 \| 1 \| converged"),
        ("gradient-check", r"\| 1000 \| \S+e-1\d \|"),
        ("polynomial", r"\| 8 \|"),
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
