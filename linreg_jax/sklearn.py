"""`fit` as a scikit-learn estimator. It needs the extra `linreg-jax[sklearn]`."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from linreg_jax.core.arrays import as_array
from linreg_jax.core.losses import Loss
from linreg_jax.core.optimizers import Optimizer
from linreg_jax.core.scaling import Scaling
from linreg_jax.fitting.fit import fit
from linreg_jax.solvers.options import Descent, Exact

__all__ = ["Regressor"]

_FORMATS = "csr", "csc", "coo"


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Linear regression by gradient descent, with the options of `fit` and `Descent`.

    The step size is `learning_rate`, because `alpha` means a penalty in scikit-learn. After `fit`,
    `model_` is the full `Model`, with its standard errors and its summary.

    >>> Regressor().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.tolist()
    [2.0]
    """

    def __init__(
        self,
        *,
        degree: int = 1,
        l1: Any = 0.0,
        l2: Any = 0.0,
        standardize: bool = True,
        unpenalized: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        solver: str = "descent",
        learning_rate: float | None = None,
        steps: int | None = None,
        scaling: Scaling = "standard",
        optimizer: Optimizer | None = None,
        batch_size: int | None = None,
        loss: Loss | None = None,
        random_state: Any = 0,
    ) -> None:
        self.degree = degree
        self.l1 = l1
        self.l2 = l2
        self.standardize = standardize
        self.unpenalized = unpenalized
        self.bounds = bounds
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.learning_rate = learning_rate
        self.steps = steps
        self.scaling = scaling
        self.optimizer = optimizer
        self.batch_size = batch_size
        self.loss = loss
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Regressor":
        X, y = _unmasked(X, "X"), _unmasked(y, "y")
        # Our own pass finds what is not finite, so scikit-learn need not read the data for that.
        checks = {"multi_output": True, "y_numeric": True, "ensure_all_finite": False}
        X, y = validate_data(self, X, y, accept_sparse=_FORMATS, **checks)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(y), sample_weight)
        self.model_ = fit(
            X,
            y,
            weights=None if sample_weight is None else np.asanyarray(sample_weight),
            degree=self.degree,
            intercept=self.fit_intercept,
            l1=self.l1,
            l2=self.l2,
            standardize=self.standardize,
            unpenalized=self._by_position(self.unpenalized),
            bounds=self._by_position(self.bounds),
            solver=self._solver(),
        )
        self.intercept_, self.coef_ = self.model_.theta[0], self.model_.theta[1:].T
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.predict(
            validate_data(self, _unmasked(X, "X"), accept_sparse=_FORMATS, reset=False)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _by_position(self, features: Any) -> Any:
        """Replace the names of a frame's columns, which `validate_data` has taken off X."""
        places = {name: j for j, name in enumerate(getattr(self, "feature_names_in_", ()))}

        def place(name: Any) -> Any:
            return places.get(name, name) if isinstance(name, str) else name

        if isinstance(features, Mapping):
            return {place(name): pair for name, pair in features.items()}
        return list(map(place, features)) if isinstance(features, list | tuple) else place(features)

    def _solver(self) -> Descent | Exact:
        descent = Descent(
            alpha=self.learning_rate,
            steps=self.steps,
            scaling=self.scaling,
            optimizer=self.optimizer,
            batch_size=self.batch_size,
            loss=self.loss,
            seed=check_random_state(self.random_state).randint(2**31 - 1),
        )
        if self.solver not in ("descent", "exact"):
            raise ValueError(f'solver is {self.solver!r}. Choose "descent" or "exact".')
        if self.solver == "exact" and (descent.is_manual or descent.loss):
            raise ValueError('solver="exact" takes none of descent\'s options.')
        return descent if self.solver == "descent" else Exact()


def _unmasked(values: Any, name: str) -> Any:
    """scikit-learn would drop the mask and keep what it hides."""
    return as_array(values, name) if np.ma.isMaskedArray(values) else values
