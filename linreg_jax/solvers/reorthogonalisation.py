"""Win back, by one more pass, the digits that moments square away."""

from collections.abc import Callable

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, Rows, namespace, product
from linreg_jax.core.moments import Moments
from linreg_jax.core.passes import Pass, Sums
from linreg_jax.solvers.factor import MAX_ERROR, Factor

_NEARLY_EXPLAINED = 1e-3


def reorthogonalised(
    factor: Factor, fold: Callable[[Pass], Sums], design: Pass, intercept: bool, eps: float
) -> tuple[Factor, float]:
    """Factor the rows anew from their whitened moments. Give also the inflation of those.

    Where only a few columns are at fault, as when one is redundant, the others' products are good
    already, and the pass costs little more than reading the rows.
    """
    is_suspect = abs(factor.root.diagonal()) < _NEARLY_EXPLAINED * factor.sd
    firm = len(is_suspect) - int(is_suspect.sum())
    is_cheaper = 4 * (len(is_suspect) - firm + len(factor.y_mean)) <= len(is_suspect) + 4
    if firm and is_cheaper and eps * factor.keeping(~is_suspect).inflation <= MAX_ERROR:
        ordered = factor.triangular(order := np.argsort(is_suspect, kind="stable"))
        if ordered.whitener().inverse is not None:
            moments = _moments_beyond(ordered, firm, fold, design)
            ordered, inflation = ordered.reorthogonalised(moments, intercept)
            return ordered.triangular(np.argsort(order)), inflation
    return factor.reorthogonalised(fold(design.then(factor.whitener())), intercept)


def _moments_beyond(
    factor: Factor, firm: int, fold: Callable[[Pass], Sums], design: Pass
) -> Moments:
    """Give the whitened moments, taking those of the first `firm` columns to be the identity."""
    (n, k), inverse = factor.target.shape, factor.inverse
    origin, mixing = np.zeros(design.columns), np.zeros((design.columns, n - firm + k))
    origin[factor.columns] = factor.x_mean
    mixing[factor.columns] = np.hstack(
        [inverse[:, firm:], -inverse[:, :firm] @ factor.target[:firm]]
    )
    effects = factor.target[firm:]
    sums = fold(design.into(Partial(_products, origin, factor.y_mean, mixing, effects)))
    weight, among = sums["weight"], sums["among"]
    across = inverse[:, :firm].T @ sums["across"].T[factor.columns]
    products = np.block([[weight * np.eye(firm), across], [across[:, :-k].T, among[:-k]]])
    totals = np.append(sums["x"][factor.columns] @ inverse[:, :firm], sums["sums"])
    return Moments(weight, weight, np.zeros(n + k), totals, products, among.diagonal()[-k:])


def _products(
    origin: AnyArray, y_mean: AnyArray, mixing: AnyArray, effects: AnyArray, block: Rows
) -> dict[str, AnyArray]:
    """Multiply the other whitened columns and the residuals by each other, and by x."""
    x, weights = block.x - origin[None], block.weights_or_ones
    mixed = product(x, mixing)
    white, less_firm = mixed[:, : len(effects)], mixed[:, len(effects) :]
    # A whitened column may be mere rounding, so the residuals must take it as it came out.
    residuals = block.y - y_mean[None] + less_firm - product(white, effects)
    others = namespace(x).concatenate([white, residuals], axis=1)
    weighted = others.T if block.weights is None else weights[None] * others.T
    return {
        "weight": weights.sum(),
        "x": product(weights, x),
        "sums": product(weights, others),
        "among": product(weighted, others),
        "across": product(weighted, x),
    }
