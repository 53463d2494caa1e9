"""Standard errors under Huber's loss and a quantile's, and where there are none."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.loss_cases import awkward, fit
from tests.oracles import problem, with_ones


@pytest.mark.parametrize("loss", [None, lj.Huber(1.0), lj.Quantile()])
def test_a_total_that_was_saved_rounded_is_named_and_gets_no_p(loss):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    columns = {"a": a, "b": b, "noise": noise, "total": a + b}
    digits = 10 if loss is None else 17
    table = {name: [float(f"{v:.{digits}g}") for v in values] for name, values in columns.items()}
    with pytest.warns(lj.FitWarning, match='"total" is given exactly by "a", "b"'):
        model = fit(table, "total", loss)
    assert model.p is None or np.isnan(model.p).all()


def test_quantile_errors_are_near_statsmodels():
    x, y = problem(5000)
    model, peer = fit(x, y, lj.Quantile(0.75)), sm.QuantReg(y, with_ones(x)).fit(0.75)
    assert_allclose(model.stderr, peer.bse, rtol=0.12)
    with pytest.raises(ValueError, match="needs normal noise"):
        model.predict(x, "prediction")
    assert np.isfinite(model.predict(x, "confidence")).all()


@pytest.mark.parametrize(
    ("loss", "keywords"),
    [
        (lj.Quantile(0.5), {}),
        (lj.Huber(), {"robust": True}),
        (lj.Huber(), {"weights": 1 + np.arange(300) % 5}),
    ],
)
def test_on_noise_of_unequal_variances_one_test_in_twenty_rejects(loss, keywords):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(300, 2)), np.arange(300) < 12]
    y = np.hypot(0.7, x[:, :1]) * random.standard_t(4, (300, 150))
    assert abs((fit(x, y, loss, **keywords).p < 0.05).mean() - 0.05) < 0.027  # three errors


@pytest.mark.parametrize("loss", [lj.Huber(), lj.Quantile(0.5)], ids=str)
def test_where_most_rows_tie_there_are_no_errors(loss):
    model = fit(*awkward("mostly zeros")[:2], loss)
    assert model.stderr is None and "rows" in model.why_no_uncertainty
    assert_allclose(model.theta, 0, atol=1e-9)
