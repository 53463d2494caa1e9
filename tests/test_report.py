"""The report's checks and figures, against statsmodels and on data whose faults are known."""

import base64
import re
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import signal, sparse, stats

import linreg_jax as lj
from linreg_jax import plot
from linreg_jax.report import figures, page
from linreg_jax.report.checks import checks
from linreg_jax.report.replay import Replay
from tests.oracles import problem

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(1, 5, (600, 2)), RANDOM.normal(size=600)
LINE = X @ [2, 0.1]


def new_axes():
    return Figure().add_subplot()


def doubts(x, y, **keywords):
    model = lj.fit(x, y, **{"solver": lj.Exact()} | keywords)
    found = checks(model, model.sample(x, y))
    return " ".join(f"{check.finding} {check.detail}" for check in found if check.is_doubt)


def pictures(html):
    return [base64.b64decode(found) for found in re.findall('base64,([^"]*)', html)]


def test_sound_models_are_rarely_doubted():
    drawn = (problem(rows, 4, seed=seed) for rows in (60, 3000) for seed in range(20))
    assert sum(bool(doubts(x, y)) for x, y in drawn) <= 2


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (LINE + X[:, 0] * NOISE / 3, "fan out. Where the prediction is high.*--robust"),
        (LINE + X[:, 1] * NOISE / 3, 'fan out. Where "x2" is high.*--robust'),
        (
            LINE + signal.lfilter([1], [1, -0.6], NOISE),
            r"follow one another.* 0\.[56]\d .*--lags 1\d.*--cluster",
        ),
        (LINE + X[:, 0] ** 2 / 2 + NOISE, "bend.*--degree"),
        (
            LINE + NOISE + 9 * np.resize([1, *[0] * 49, -1, *[0] * 49], 600),
            "heavy tails.*--huber auto",
        ),
        (LINE, "The fit is exact"),
    ],
)
def test_each_fault_is_named_alone_with_its_option(y, words):
    assert re.fullmatch(f"(The residuals (have )?)?{words}((?!The residuals).)*", doubts(X, y))


def test_what_is_no_fault():
    fanned, y = LINE + X[:, 0] * NOISE / 3, LINE + NOISE
    assert not doubts(X, fanned, robust=True) and not doubts(X, y, l2=3)
    assert not doubts(X[y.argsort()], np.sort(y))  # such residuals only follow the sorting
    table = {"a": X[:, 0], "b": X[:, 1], "w": X[:, 0] ** -2, "y": fanned}
    assert not doubts(table, "y", weights="w")
    assert not doubts(X, y, solver=lj.Descent(loss=lj.Quantile(0.9)))
    serial = LINE + signal.lfilter([1], [1, -0.6], NOISE)
    assert not doubts(X, serial, lags=12) and not doubts(X, serial, cluster=np.arange(600) // 15)


def test_models_that_cannot_be_checked():
    y = LINE + NOISE
    assert "40 terms for only 30 rows" in doubts(*problem(30, 40), l2=1)
    assert "too few rows" in doubts(X[:9], y[:9])
    assert "stopped short" in doubts(X, y, solver=lj.Descent(alpha=1e-3, steps=5))


def test_all_rows_are_watched_though_few_are_drawn(write, small_batches):
    x, y, weights = X.copy(), LINE + signal.lfilter([1], [1, -0.5], NOISE), X[:, 1]
    x[333], y[333] = 20, -7
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "w": weights, "y": y})
    path = write(table.to_csv(index=False))
    model = lj.fit(path, "y", weights="w", features=["a", "log(b)"], robust=True)
    sample = model.sample(path, rows=20)
    design = sm.add_constant(np.c_[x[:, 0], np.log(x[:, 1])]) * weights[:, None] ** 0.5
    peer = sm.OLS(y * weights**0.5, design).fit()
    residuals, influence = peer.resid, peer.get_influence()
    serial = sm.tsa.acf(residuals, nlags=1)[1:]  # which differs in how it centres the two ends
    assert_allclose(sample.all_rows.serial_correlation, serial, atol=1e-4)
    cooks = np.sort(influence.cooks_distance[0])[-20:]
    assert_allclose(np.sort(sample.all_rows.cooks[:, 0]), cooks)
    assert any('row where "y" is -7 ' in check.detail for check in checks(model, sample))

    expected = np.c_[influence.hat_matrix_diag, influence.resid_studentized_internal]
    everything = plot.leverage(model, path, ax=new_axes()).collections[0].get_offsets()
    assert_allclose(everything, expected)
    points = plot.quantiles(model, path, ax=new_axes()).collections[0].get_offsets()
    assert_allclose(
        points, np.c_[stats.norm.ppf((np.arange(600) + 0.5) / 600), np.sort(expected[:, 1])]
    )


def test_descents_figures_show_what_the_fit_did(x64):
    x = np.c_[X, X[:, 0] + NOISE / 50]  # on which no α of the ladder would finish
    model = lj.fit(x, LINE + NOISE, l2=1e-5)
    replay, z = Replay.of(model), (x - x.mean(axis=0)) / x.std(axis=0)
    run = lj.descend(z, LINE + NOISE - np.mean(LINE + NOISE), 0.1, replay.steps, l2=1e-5, path=True)
    assert_allclose(replay.path(0.1), run.path, atol=1e-9)
    assert_allclose(replay.costs(0.1), run.costs)
    _, rates, path = figures.of_descent(model)
    assert b"chosen" in rates.svg and not re.search(b"unfinished|diverged", rates.svg + path.svg)
    assert "whitened the features, which finished" in rates.caption
    assert Replay.of(lj.fit(x, LINE, solver=lj.Descent(0.1, 9, scaling="range"))) is None


def test_the_page_leads_with_trust_is_self_contained_and_keeps_text_as_text():
    (x, y), odd = problem(), ["<script>x</script>", r"$\frac$ 価格", "</title><img src=x>"]
    table = {odd[0]: x[:, 0], odd[1]: x[:, 1], odd[2]: y}
    model = lj.fit(table, odd[2])
    html = page(model, model.sample(table))
    assert "<script" not in html and "<img src" not in html and "http:" not in html
    texts = {node.text for svg in pictures(html) for node in ElementTree.fromstring(svg).iter()}
    assert len(pictures(html)) == 8 and {odd[0], odd[1]} <= texts
    order = ["be trusted", "Q–Q plot", "Leverage", "<table>", "Descent converged", "The cost"]
    assert sorted(order, key=html.index) == order


def test_long_names_clip_no_label(monkeypatch):
    table = {
        f"{'the_long_name_of_a_column_' * 4}{j}": v for j, v in enumerate([*X.T, LINE + NOISE])
    }
    model, inside = lj.fit(table, list(table)[-1]), []

    def measure(figure, *_, **__):
        figure.draw_without_rendering()
        box = figure.axes[0].get_tightbbox()
        inside.append(all(figure.bbox.padded(1).contains(*corner) for corner in box.corners()))

    monkeypatch.setattr(Figure, "savefig", measure)
    page(model, model.sample(table))
    assert len(inside) == 8 and all(inside)


def test_the_pages_size_is_bounded():
    x, y = problem(5000, 250)
    model = lj.fit(x, y, solver=lj.Exact())
    html = page(model, model.sample(x, y))
    assert len(html) < 1_000_000 and "51 more terms" in html


LEVELS = np.arange(12_000) % 4000
PANEL = pd.DataFrame({"g": LEVELS, "a": RANDOM.uniform(1, 2, 12_000)})
PANEL["y"] = 3 * np.log(PANEL["a"]) + np.sin(LEVELS)


@pytest.mark.parametrize(
    "keywords",
    [{"features": ["log(a)"], "absorb": "g"}, {"features": ["log(a)", "g"], "categorical": "g"}],
)
def test_curves_with_thousands_of_levels_make_nothing_dense(keywords):
    model = lj.fit(PANEL, "y", **keywords)
    tracemalloc.start()
    sample = model.sample(PANEL)
    ax = plot.curve(model, sample, ax=new_axes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    a, y = np.concatenate([ax.lines[0].get_xydata(), ax.collections[0].get_offsets()]).T
    assert_allclose(y - 3 * np.log(a), np.mean(sample.y[:, 0] - 3 * np.log(sample.columns["a"])))
    assert peak < 2000 * 4000 * 8 / 2
    if "categorical" in keywords:
        ax = plot.curve(model, sample, ax=new_axes(), feature="g")
        shown = np.array([int(label.get_text()) for label in ax.get_xticklabels()])
        assert len(shown) == 20 and np.ptp(ax.lines[0].get_ydata() - np.sin(shown)) < 1e-8


def test_a_page_of_wide_sparse_columns():
    x = sparse.random_array((1000, 100_000), density=1e-4, rng=0, format="lil")
    x[:300, 77_776] = X[:300, 0]
    y = 5 * x[:, [77_776]].toarray()[:, 0] + np.resize(NOISE, 1000) / 10
    model = lj.fit(x, y, l1=0.05)
    ax = plot.curve(model, x, y, new_axes())
    grid, fitted = ax.lines[0].get_data()
    assert ax.get_xlabel() == "x77777"
    assert_allclose(np.polyfit(grid, fitted, 1)[0], model.theta[77_777])
    html = page(model, model.sample(x, y))
    assert len(html) < 1_000_000 and "largest 30 of 100,000" in html


def test_errors_answer_serial_correlation_only_if_they_allow_for_it():
    y = LINE + signal.lfilter([1], [1, -0.8], NOISE)
    assert "follow one another" in doubts(X, y, lags=1)
    assert "follow one another" not in doubts(X, y, lags=30)
    model = lj.fit(X, LINE + signal.lfilter([1], [1, 0.6], NOISE))
    found = checks(model, model.sample(X, LINE + signal.lfilter([1], [1, 0.6], NOISE)))
    assert "The residuals alternate." in [check.finding for check in found]
