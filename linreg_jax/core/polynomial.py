"""Powers and interactions, as a pure function."""

import jax
from jax import Array

from linreg_jax.core.arrays import (
    ArrayLike,
    as_columns,
    as_float,
    float_dtype,
)
from linreg_jax.core.features import Terms
from linreg_jax.core.pure import pure_by_row


@pure_by_row
def polynomial(x: ArrayLike, degree: int = 2) -> Array:
    """Give all products of up to `degree` columns, in scikit-learn's order, without the 1.

    >>> polynomial([[2, 3]], degree=2).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """
    x = as_columns(as_float(x, float_dtype(x), "x"))
    return Terms(x.shape[1], degree).expand(x.T, jax.numpy.concatenate).T
