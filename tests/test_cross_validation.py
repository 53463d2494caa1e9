import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import linreg_jax as lj
from linreg_jax.sources.folds import Folds
from tests.oracles import lstsq, problem, with_ones


def peer_errors(x, y, folds, degree=1, l1=0.0, l2=0.0):
    last = LinearRegression()
    if l1 or l2:
        last = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**5)
    pipeline = make_pipeline(PolynomialFeatures(degree, include_bias=False), StandardScaler(), last)
    return -cross_val_score(pipeline, x, y, cv=folds, scoring="neg_mean_squared_error")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((83, 2), {"degree": [1, 3], "l2": [0, 0.2], "l1": [0, 0.01, 0.1]}),
        ((23, 40), {"l2": [0.5], "l1": [0, 0.1]}),
    ],
)
def test_ordered_folds_match_a_scikit_learn_pipeline(shape, grid):
    x, y = problem(*shape)
    x += np.linspace(0, 2, len(x))[:, None]  # so that scaling on all rows would show
    result = lj.cross_validate(x, y, folds=4, shuffle=False, **grid)
    expected = [peer_errors(x, y, KFold(4), **candidate) for candidate in result.candidates]
    assert_allclose(result.errors, expected, rtol=1e-6)


def test_seeded_folds_are_even_and_scored_as_scikit_learn_scores_them():
    (x, y), labels = problem(103), Folds(5, seed=3).of(0, 103)
    assert np.ptp(np.bincount(labels)) == 1 and (labels != Folds(5, seed=4).of(0, 103)).mean() > 0.6
    splits = [(np.flatnonzero(labels != f), np.flatnonzero(labels == f)) for f in range(5)]
    assert_allclose(lj.cross_validate(x, y, seed=3).errors[0], peer_errors(x, y, splits))
    assert_allclose(
        lj.cross_validate(np.c_[x, x[:, 0]], y, seed=3).errors[0], peer_errors(x, y, splits)
    )


def test_the_data_is_read_once_in_any_chunks(monkeypatch):
    monkeypatch.setattr("linreg_jax.sources.arrays.KEPT_BYTES", 0)
    x, y = problem(200_000)
    once = ((x[i : i + 7001], y[i : i + 7001]) for i in range(0, len(x), 7001))
    grid = {"l2": [0, 0.1], "degree": [1, 2]}
    assert_allclose(lj.cross_validate(once, **grid).errors, lj.cross_validate(x, y, **grid).errors)


def test_the_one_standard_error_rule(data):
    def best(seed):
        path = data / "real/Auto.csv"
        return lj.cross_validate(
            path, "mpg", features="horsepower", degree=range(1, 11), seed=seed
        ).best

    assert sum(best(seed) == {"degree": 2} for seed in range(20)) >= 19


def test_an_exact_fit_gets_the_lowest_degree_that_is_exact():
    x = np.linspace(2000, 2020, 50)
    best = lj.cross_validate(x, (x - 2010) ** 3, degree=range(1, 7)).best
    assert best == {"degree": 3} and lj.fit(x, (x - 2010) ** 3, **best).r2 == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"folds": 1}, "folds is 1"), ({"folds": 61}, "too few rows"), ({"l2": []}, "no values")],
)
def test_bad_settings(keywords, message):
    with pytest.raises(ValueError, match=message):
        lj.cross_validate(*problem(), **keywords)


def errors_by_hand(design, y, folds=5):
    """Score ordered folds by NumPy's SVD, on a design that is well conditioned."""
    splits = KFold(folds).split(y)
    fits = ((lstsq(design[train], y[train]), test) for train, test in splits)
    return [np.mean((with_ones(design[test]) @ theta - y[test]) ** 2) for theta, test in fits]


@pytest.mark.parametrize("rare_level", [False, True])
def test_nearly_collinear_times_are_scored_as_fit_would(rare_level):
    random = np.random.default_rng(0)
    start, duration = random.integers(1.4e9, 1.7e9, 500), random.integers(0, 30, 500)
    y, rare = duration + random.normal(size=500), np.eye(500, int(rare_level))
    x = np.c_[rare, start, start + duration]
    result = lj.cross_validate(x, y, l2=[0, 0.1], shuffle=False)
    expected = errors_by_hand(np.c_[rare, start / 1e8, duration], y)
    assert_allclose(result.errors[0], expected, rtol=1e-6)
    assert result.best == {"l2": 0}


def test_a_nearly_exact_fit_is_scored_by_its_noise(monkeypatch):
    random = np.random.default_rng(0)
    x = random.uniform(size=70_000)
    small = 0.12 * (x - 0.5) ** 2 + 1e-3 * random.normal(size=len(x))
    result = lj.cross_validate(x, 1e6 * x + small, degree=[1, 2, 3], shuffle=False)
    expected = [errors_by_hand(x[:, None] ** np.arange(1, d + 1), small) for d in (1, 2, 3)]
    assert_allclose(result.errors, expected, rtol=1e-5)
    monkeypatch.setattr("linreg_jax.sources.arrays.KEPT_BYTES", 0)
    with pytest.raises(ValueError, match="nearly exact.*only once"):
        lj.cross_validate(((x, 1e6 * x + small) for _ in range(3)), degree=[2])


def test_a_grid_that_ends_too_soon_says_so():
    x, y = problem(40, 25, noise=8)
    with pytest.warns(lj.FitWarning, match="ends too soon.*largest l2, 0.01"):
        assert "Best so far" in lj.cross_validate(x, y, l2=[0.01, 0.001]).summary()
    assert not lj.cross_validate(*problem(), l2=[0, 100]).cautions
    assert not lj.cross_validate(x, y, l1=[2e3, 1e3]).cautions  # both leave no slope


def test_many_folds():
    x, y = problem(70)
    assert_allclose(
        lj.cross_validate(x, y, folds=70, shuffle=False).errors[0], errors_by_hand(x, y, 70)
    )


def ridge_errors(x, y, l2, splits):
    """Give scikit-learn's held-out and training errors, of shape (2, folds, targets)."""
    errors = []
    for train, test in splits:
        model = make_pipeline(StandardScaler(), Ridge(l2 * len(train))).fit(x[train], y[train])
        errors.append([((model.predict(x[i]) - y[i]) ** 2).mean(axis=0) for i in (test, train)])
    return np.swapaxes(errors, 0, 1)


def mixed_noise(rows=120, features=30):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, features)) + 5
    noise = np.array([0.1, 5, 40]) * random.normal(size=(rows, 3))
    return x, x @ random.normal(size=(features, 3)) + noise


@pytest.mark.parametrize("columns", ["plain", "equal variances", "copied", "wide"])
def test_each_target_gets_its_own_ridge(columns):
    x, y = mixed_noise(*(24, 30) if columns == "wide" else ())
    if columns == "equal variances":  # the first fold trains on orthogonal columns
        x[40:] = np.linalg.qr(x[40:] - x[40:].mean(axis=0))[0] * 9 + 1e-12 * x[40:]
    x = np.c_[x, x[:, :3], np.ones(len(x))] if columns == "copied" else x
    l2s = [1e-4, 0.01, 1, 100]
    result = lj.cross_validate(x, y, l2=l2s, folds=3, shuffle=False, per_target=True)
    held_out, training = np.swapaxes(
        [ridge_errors(x, y, l2, KFold(3).split(x)) for l2 in l2s], 0, 1
    )
    assert_allclose(result.target_errors, held_out, rtol=1e-8)
    assert_allclose(result.errors, held_out.sum(axis=2), rtol=1e-8)
    assert_allclose(result.training_errors, training.sum(axis=2), rtol=1e-8)
    best = np.take(l2s, held_out.mean(axis=1).argmin(axis=0))
    assert result.best["l2"].tolist() == [best.tolist()] and (
        len(set(best)) > 1 or columns != "plain"
    )
    assert f"for y3: l2 = {best[2]:g}." in result.summary()


def test_targets_share_a_degree_and_a_short_grid_counts_them():
    x = np.linspace(-2, 2, 60)
    y = np.c_[x**2, x, 0 * x] + np.resize([0.3, -0.3], 60)[:, None]
    with pytest.warns(lj.FitWarning, match="largest l1, 0.001, for 3 targets"):
        best = lj.cross_validate(x, y, degree=[1, 2, 3], l1=[0, 1e-3], per_target=True).best
    assert best["degree"] == 2 and best["l1"].shape == (1, 3)


@pytest.mark.parametrize("shape", [(120, 30), (24, 30)])
@pytest.mark.parametrize("key", ["l1", "l2"])
def test_an_automatic_range_holds_the_best_of_a_far_wider_one(key, shape):
    x, y = mixed_noise(*shape)
    y = y[:, 1:] * [1e-3, 1]
    found = lj.cross_validate(x, y, per_target=True, **{key: "auto"})
    wider = lj.cross_validate(x, y, per_target=True, **{key: np.geomspace(1e-7, 1e7, 43)})
    least, ideal = (r.target_errors.mean(axis=1).min(axis=0) for r in (found, wider))
    assert (least < 1.01 * ideal).all() and not found.cautions


def test_the_automatic_lasso_starts_where_the_last_slope_ends():
    x, y = problem()
    top = lj.cross_validate(x, y, l1="auto").candidates[1]["l1"]
    z = StandardScaler().fit_transform(x)
    assert (
        not Lasso(top).fit(z, y).coef_.any() and Lasso(0.99 * top, tol=1e-12).fit(z, y).coef_.any()
    )
    assert lj.cross_validate(x, 0 * y + 3, l1="auto", l2="auto").mean.max() == 0


@pytest.mark.parametrize("shape", [(83, 2), (23, 40)])
def test_forward_folds_match_time_series_split(shape):
    x, y = problem(*shape)
    x += np.linspace(0, 2, len(x))[:, None]
    result = lj.cross_validate(x, y, l2=[0.1, 1, 10], folds=3, forward=True)
    expected = [ridge_errors(x, y, l2, TimeSeriesSplit(3).split(x))[0] for l2 in (0.1, 1, 10)]
    assert_allclose(result.errors, expected)


@pytest.mark.parametrize("shape", [(240, 2), (24, 40)])
def test_a_group_stays_in_one_fold(shape, write, small_batches):
    (x, y), ids = problem(*shape), np.random.default_rng(0).integers(0, 11, shape[0]) * 7
    folds = Folds(4, seed=0).of(0, 11)[pd.factorize(ids)[0]]
    expected = ridge_errors(x, y, 1, PredefinedSplit(folds).split())[0]
    frame = pd.DataFrame(x).add_prefix("c").assign(y=y, g=ids)
    for *data, groups in (
        (x, y, ids),
        (frame, "y", "g"),
        (write(frame.to_csv(index=False)), "y", "g"),
    ):
        assert_allclose(lj.cross_validate(*data, l2=1, folds=4, groups=groups).errors[0], expected)


def test_forward_folds_keep_a_day_whole():
    (x, y), days = problem(70), np.arange(70) // 9
    splits = [
        (np.flatnonzero(days < test[0]), np.flatnonzero(np.isin(days, test)))
        for _, test in TimeSeriesSplit(2).split(np.arange(8))
    ]
    found = lj.cross_validate(x, y, folds=2, forward=True, groups=days)
    assert_allclose(found.errors[0], peer_errors(x, y, splits))
    with pytest.raises(ValueError, match="rows must follow one another"):
        lj.cross_validate(x, y, forward=True, groups=np.arange(70) % 9)
    with pytest.raises(ValueError, match=r"too few groups \(8\) for 8 folds"):
        lj.cross_validate(x, y, folds=8, forward=True, groups=days)


def errors_of_fits(x, y, folds, **keywords):
    """Score `fit` itself, which other tests hold to its peers."""
    errors = []
    for train, test in KFold(folds).split(x):
        model = lj.fit(x[train], y[train], solver=lj.Exact(), **keywords)
        errors.append(np.mean((model.predict(x[test]) - y[test]) ** 2))
    return errors


def test_penalties_on_the_raw_coefficients_match_scikit_learn():
    x, y = problem(90, 4)
    x *= [0.1, 1, 10, 100]
    result = lj.cross_validate(
        x, y, l2=[0.01, 1, 100], l1=[0, 0.1], standardize=False, folds=3, shuffle=False
    )
    for keywords, errors in zip(result.candidates, result.errors, strict=True):
        total = keywords["l1"] + keywords["l2"]
        peer = (
            ElasticNet(total, l1_ratio=keywords["l1"] / total, tol=1e-14)
            if keywords["l1"]
            else Ridge(60 * total)
        )
        assert_allclose(
            errors, -cross_val_score(peer, x, y, cv=3, scoring="neg_mean_squared_error")
        )


@pytest.mark.parametrize(
    "shared",
    [
        {"unpenalized": [0, 1]},
        {"bounds": (-0.2, 0.5)},
        {"standardize": False, "degree": 2},
        {"bounds": {"x3": (0, 0.1)}, "degree": 2},
    ],
)
def test_each_candidate_is_scored_as_fit_would_fit_it(shared):
    x, y = problem(60, 4)
    x[:, 1] = x[:, 0] if "unpenalized" in shared else 30 * x[:, 1]
    result = lj.cross_validate(
        x, y, l2=[0, 0.1, 1, 9], l1=[0, 0.2], folds=2, shuffle=False, **shared
    )
    expected = [errors_of_fits(x, y, 2, **shared | keywords) for keywords in result.candidates]
    assert_allclose(result.errors, expected, rtol=1e-7)


def test_the_best_for_each_target_goes_into_fit():
    x, y = mixed_noise()
    result = lj.cross_validate(x, y, l2="auto", per_target=True)
    z = StandardScaler().fit_transform(x)
    expected = Ridge(len(x) * result.best["l2"][0]).fit(z, y).predict(z)
    for data in (x, y), (result.moments,):
        assert_allclose(lj.fit(*data, **result.best).predict(x), expected)


@pytest.mark.parametrize("by_moments", [True, False])
@pytest.mark.parametrize(
    "keywords",
    [
        {"l2": [0.1, 1], "l1": [0, 0.05], "per_target": True},
        {"l1": [0.01, 0.1], "unpenalized": [3], "standardize": False, "forward": True},
        {"l2": [0.1, 1], "bounds": (0, None), "groups": np.arange(150) % 11, "intercept": False},
    ],
)
def test_sparse_x_scores_as_dense_x_does(by_moments, keywords, monkeypatch):
    monkeypatch.setattr("linreg_jax.fitting.routes.MAX_FACTORED_UNDER_PENALTY", 99 * by_moments)
    x = sparse.random_array((150, 40), density=0.04, rng=0)
    y, weights = x @ np.resize([3, -1, 0], (40, 2)) + problem(150, 2)[0], np.arange(150) % 4
    found, expected = (
        lj.cross_validate(m, y, weights=weights, folds=3, **keywords) for m in (x, x.toarray())
    )
    assert (found.moments is not None) == by_moments
    for name in "compared", "training_errors", "slopes":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-7)


def test_absorbed_effects_score_as_unpenalised_levels_do():
    (x, y), g = problem(240, 2), np.arange(240) // 20
    table = {"a": x[:, 0], "b": x[:, 1] + g, "g": g, "y": y + np.sin(g)}
    found = lj.cross_validate(table, "y", absorb="g", l1="auto", folds=3)
    l1s = [keywords["l1"] for keywords in found.candidates]
    dense = {"categorical": "g", "unpenalized": "g", "folds": 3}
    assert_allclose(found.errors, lj.cross_validate(table, "y", l1=l1s, **dense).errors, rtol=1e-6)
    assert l1s[0] == lj.cross_validate(table, "y", l1="auto", **dense).candidates[0]["l1"]
    with pytest.warns(lj.FitWarning, match='100% of the held-out rows have a level of "g"'):
        lj.cross_validate(table, "y", absorb="g", groups="g")


def test_a_large_category_that_shows_late_in_a_file(write, small_batches):
    g = np.r_[np.arange(100) % 5, np.arange(1200) % 600]
    frame = pd.DataFrame({"g": g, "y": np.sin(g) + problem(1300)[1]})
    path, keywords = write(frame.to_csv(index=False)), {"l2": [0.5, 5], "folds": 2}
    expected = lj.cross_validate(np.eye(600)[g, 1:], frame["y"].to_numpy(), **keywords).errors
    assert_allclose(
        lj.cross_validate(path, "y", categorical="g", **keywords).errors, expected, rtol=1e-6
    )
