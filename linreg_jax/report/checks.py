"""Say whether a model can be trusted, and name the option that answers each doubt.

A check speaks only if what it finds is both beyond chance and large enough to matter, since in
many rows everything is significant.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from linreg_jax.core.sparse import dense
from linreg_jax.data.messages import counted, quoted
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.residuals import MAX_COOKS
from linreg_jax.fitting.models.sample import Sample
from linreg_jax.fitting.models.summary import number

_LEAST_DOF = 15
_BY_CHANCE = 0.002
_SPREAD_RATIO = 1.25
_CORRELATION = 0.1
_SHARE_IN_BEND = 0.02
_FAR = 3.5
"""In deviations. Normal noise goes further in one row of 2,000."""
_MAX_FEATURES = 100


class Check(NamedTuple):
    finding: str
    detail: str = ""
    is_doubt: bool = False


def checks(model: Model, sample: Sample) -> list[Check]:
    """Check the first target. The doubts come first."""
    return sorted(_checks(model, sample), key=lambda check: not check.is_doubt)


def is_exact(model: Model, sample: Sample) -> bool:
    """Tell whether the residuals are only rounding, in which patterns mean nothing."""
    if model.uncertainty is not None:
        return bool(model.uncertainty.exact[0])
    y, predicted = sample.y[:, 0], sample.predicted[:, 0]
    return bool(abs(y - predicted).max(initial=0) <= 1e-12 * abs(y).max(initial=0))


def _checks(model: Model, sample: Sample) -> Iterator[Check]:
    if model.history is not None and not model.history.converged:
        yield Check(
            "Descent stopped short of the optimum.",
            "Use more --steps, or leave out the options of descent so that it chooses them.",
            is_doubt=True,
        )
        return
    is_plain = model.loss is None and not np.any(model.l1) and not np.any(model.l2)
    if (model.dof if is_plain else model.rows) < _LEAST_DOF or len(sample.y) < _LEAST_DOF:
        detail = "With so few rows beyond the coefficients, a poor model can look like a good one."
        yield Check("There are too few rows to check the residuals.", detail, is_doubt=True)
    elif is_exact(model, sample):
        detail = "If the target was computed from the features, leave those out with --drop."
        yield Check("The fit is exact.", detail, is_doubt=True)
    else:
        found = [_size(model), _order(model, sample)]
        if model.loss is None:
            found += [_spread(model, sample), _bend(model, sample), _tails(model, sample)]
            found += [_influence(model, sample)]
        yield from filter(None, found)


def _size(model: Model) -> Check | None:
    if 2 * (terms := model.design.basis.terms.count) <= model.rows:
        return None
    return Check(
        f"There are {terms:,} terms for only {model.rows:,} rows.",
        "So R² and the residuals of the fitted rows flatter the model. Judge it on other rows, "
        "with cross-validate.",
        is_doubt=True,
    )


def _kind(model: Model) -> str | None:
    return model.uncertainty.kind if model.uncertainty else None


def _explained(values: np.ndarray, columns: np.ndarray) -> tuple[float, float]:
    """Give the share of the values' variance that the columns explain, and the p of m · R²."""
    values, columns = values - values.mean(), columns - columns.mean(axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-8)
    share = float(np.sum((columns @ slopes) ** 2) / max(np.sum(values**2), 1e-300))
    return share, special.chdtrc(rank, len(values) * share) if rank else 1.0


def _fan(squares: np.ndarray, along: np.ndarray) -> tuple[float, str]:
    """Give the p of Koenker's test on the ranks, and words for the thirds that differ most."""
    ordered = np.sort(along)  # equal values get one rank
    ranks = np.mean([ordered.searchsorted(along, side) for side in ("left", "right")], axis=0)
    ranks /= len(ranks)
    thirds = np.digitize(ranks, [1 / 3, 2 / 3])
    spreads = {
        name: np.mean(squares[thirds == third]) ** 0.5
        for third, name in enumerate(["low", "middling", "high"])
        if np.sum(thirds == third) >= min(30, len(ranks) / 5)
    }
    least, most = (pick(spreads, key=spreads.__getitem__) for pick in (min, max))
    if not spreads[most] > _SPREAD_RATIO * spreads[least]:
        return 1.0, ""
    ratio = number(spreads[most] / max(spreads[least], 1e-6 * spreads[most]), 2)
    _, p = _explained(squares, np.column_stack([ranks, ranks**2]))
    return p, f"{most}, they are {ratio} times as large as where it is {least}"


def _spread(model: Model, sample: Sample) -> Check:
    """Look along the prediction and, if that shows nothing, along each of the features."""
    squares = sample.residuals.adjusted[:, 0] ** 2
    known, columns = np.isfinite(squares), {"the prediction": sample.predicted[:, 0]}
    if (schema := model.design.schema).width <= _MAX_FEATURES:
        features = dense(sample.x[:, : schema.width]).T
        columns |= dict(zip(map(quoted, schema.names), features, strict=True))
    fans = [(*_fan(squares[known], along[known]), name) for name, along in columns.items()]
    p, words, name = fans[0] if fans[0][0] <= _BY_CHANCE else min(fans)
    if p > _BY_CHANCE / (1 if name == "the prediction" else len(fans)):
        return Check("The residuals have an even spread.")
    size = f"Where {name} is {words}."
    if _kind(model) == "classical":
        advice = "So the standard errors are unreliable. Pass --robust."
        return Check("The residuals fan out.", f"{size} {advice}", is_doubt=True)
    if _kind(model) is None:
        return Check("The residuals fan out.", f"{size} Some predictions are surer than others.")
    return Check("The residuals fan out, which the standard errors allow for.", size)


def _order(model: Model, sample: Sample) -> Check | None:
    rows, rho = sample.all_rows.rows, sample.all_rows.serial_correlation[0]
    if np.isnan(rho):
        return None
    if abs(rho) < max(_CORRELATION, -special.ndtri(_BY_CHANCE) / rows**0.5):
        return Check("The residuals do not follow one another.")
    size = f"Each has a correlation of {rho:.2f} with the one in the row before."
    if rho < 0:
        advice = f"If the rows are in the order of time, --lags {lags(rho, rows)} allows for that."
        return Check("The residuals alternate.", f"{size} {advice}")
    if _kind(model) == "clustered":
        detail = (
            f"{size} Clustered errors allow for that only if neighbouring rows share a cluster. "
            f"If they do not, pass --lags {lags(rho, rows)} instead."
        )
        return Check("The residuals follow one another.", detail)
    if model.uncertainty and 2 * (model.uncertainty.lags or 0) >= lags(rho, rows):
        detail = f"{size} The standard errors are Newey-West, which is meant for that."
        return Check("The residuals follow one another.", detail)
    advice = (
        f"So the standard errors are too small. If the rows are in the order of time, pass --lags "
        f"{lags(rho, rows)}. If neighbouring rows share a firm, a person or a place, pass "
        "--cluster with that column."
    )
    if _kind(model) is None:
        advice = (
            "So random folds will flatter the model. Cross-validate with --forward or --groups."
        )
    return Check("The residuals follow one another.", f"{size} {advice}", is_doubt=True)


def lags(rho: float, rows: int) -> int:
    """Give Andrews's bandwidth for Bartlett's weights, from a first-order autoregression."""
    alpha = (2 * rho / max(1 - rho**2, 1e-3)) ** 2
    return max(1, min(math.ceil(1.1447 * (alpha * rows) ** (1 / 3)), rows // 4))


def _bend(model: Model, sample: Sample) -> Check:
    """Use Ramsey's test, with the square and the cube of the prediction beyond its line."""
    predicted = sample.predicted[:, 0]
    z = np.clip((predicted - predicted.mean()) / max(predicted.std(), 1e-300), -3, 3)
    roots = np.sqrt(sample.weights)[:, None]
    line, powers = (
        roots * np.column_stack([z**0, predicted - predicted.mean()]),
        roots * np.column_stack([z**2, z**3]),
    )
    line /= np.maximum(abs(line).max(axis=0), 1e-300)
    both = np.column_stack([sample.residuals.scaled[:, 0], powers])
    left = (
        both - line @ np.linalg.lstsq(line, both)[0]
    )  # a penalty leaves a slope, which is no bend
    left[:, 1:] *= np.linalg.norm(left[:, 1:], axis=0) > 1e-8 * np.linalg.norm(powers, axis=0)
    share, _ = _explained(left[:, 0], left[:, 1:])
    # Wooldridge's form of the test, which a spread that is uneven does not fool.
    scores = left[:, :1] * left[:, 1:]
    statistic = np.sum(scores @ np.linalg.lstsq(scores, z**0)[0])
    if share < _SHARE_IN_BEND or special.chdtrc(2, statistic) > _BY_CHANCE:
        return Check("The residuals do not bend with the predictions.")
    return Check(
        "The residuals bend.",
        f"A curve in the predictions explains {share:.0%} of their variance, so a term is missing. "
        "Try a higher --degree, a product or a logarithm as a --feature, or a log of the target.",
        is_doubt=True,
    )


def _tails(model: Model, sample: Sample) -> Check:
    residuals = sample.residuals.adjusted[:, 0] / sample.residuals.scaled[:, 0].std()
    far, chance = int(np.sum(abs(residuals) > _FAR)), 2 * special.ndtr(-_FAR)
    if (
        far < 5 * chance * len(residuals)
        or special.bdtrc(far - 1, len(residuals), chance) > _BY_CHANCE
    ):
        return Check("There are no more large residuals than normal noise gives.")
    return Check(
        "The residuals have heavy tails.",
        f"{far / len(residuals):.1%} lie beyond {_FAR} deviations, where normal noise has "
        f"{chance:.2%}. So prediction intervals are unreliable. To give such rows less say in the "
        "fit, pass --huber auto.",
        is_doubt=True,
    )


def _influence(model: Model, sample: Sample) -> Check | None:
    rows = sample.all_rows.influential
    if not len(rows.y):
        return None
    cooks = sample.all_rows.cooks[:, 0]
    if not (count := int(np.sum(cooks > MAX_COOKS))):
        return Check("No single row decides the fit.")
    y, predicted = (number(values[cooks.argmax(), 0], 6) for values in (rows.y, rows.predicted))
    return Check(
        f"{counted(count, 'row')} {'has' if count == 1 else 'have'} a large say in the fit.",
        f"Cook's distance is {cooks.max():.2g} in the row where {quoted(model.targets[0])} is {y} "
        f"and the prediction is {predicted}. Check that row, and compare a fit without it.",
        is_doubt=True,
    )
