"""`Regressor` behaves as scikit-learn's own estimators do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from linreg_jax.sklearn import Regressor
from tests.oracles import lstsq, problem


def test_the_regressor_passes_scikit_learns_checks():
    results = check_estimator(Regressor(), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 40 and not failed


def test_the_regressor_in_a_grid_search():
    x, y = problem()
    search = GridSearchCV(make_pipeline(Regressor()), {"regressor__l2": [0, 100]}).fit(x, y)
    best = search.best_estimator_[0]
    assert_allclose([best.intercept_, *best.coef_], lstsq(x, y))
    assert_allclose(Regressor().fit(x, y, sample_weight=2.0).coef_, lstsq(x, y)[1:])
    assert Regressor(learning_rate=0.2, steps=9).fit(x, y).model_.history.steps == 9
    with pytest.raises(ValueError, match="NaN"):
        Regressor().fit(x, np.ma.masked_greater(y, np.median(y)))


def test_the_regressor_knows_a_frames_columns_by_name():
    x, y = problem()
    frame = pd.DataFrame(x, columns=["x3", "b", "x1"])  # not the names that arrays get
    held = Regressor(bounds={"x3": (0, 0)}).fit(frame, y)
    assert_allclose(held.coef_, [0, *lstsq(x[:, 1:], y)[1:]])
    for names in "x1", ["x1"]:
        free = Regressor(l1=1e6, unpenalized=names).fit(frame, y)
        assert_allclose(free.coef_, [0, 0, lstsq(x[:, 2:], y)[1]])
