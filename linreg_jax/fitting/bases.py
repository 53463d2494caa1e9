"""Choose the basis in which powers are taken, and make a pass in it."""

from typing import Literal

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.moments import Moments, block_moments
from linreg_jax.core.passes import Pass
from linreg_jax.core.twofloat import power_of_two

type Powers = Literal["centred", "scaled", "raw"]
"""What is done to the features before their powers are taken."""


def pass_for(basis: Basis, extremes: bool = False) -> Pass:
    job = Pass((basis,) if basis.terms.degree > 1 else (), basis.terms.count)
    return job.into(Partial(_moments_and_extremes)) if extremes else job


def _moments_and_extremes(block: Rows) -> Moments:
    return block_moments(block, extremes=True)


def powers_for(intercept: bool, penalised: bool) -> Powers:
    # A penalty is defined on the plain powers, and keeps them well conditioned itself.
    return "centred" if intercept and not penalised else "scaled"


def basis_for(terms: Terms, moments: Moments, taken_in: Basis, powers: Powers) -> Basis:
    """Choose a centre and a scale for each feature, from moments in an earlier basis."""
    n = terms.features
    mean = taken_in.centre + taken_in.scale * moments.mean[:n]
    sd = taken_in.scale * np.sqrt(np.maximum(moments.covariance.diagonal()[:n], 0))
    if powers == "scaled":
        return Basis(np.zeros(n), power_of_two(np.hypot(mean, sd)), terms)
    scale = power_of_two(np.where(sd > 1e-16 * abs(mean), sd, abs(mean)))
    # A centre of few bits is the same number in float32.
    return Basis(np.round(16 * mean / scale) / 16 * scale, scale, terms)


def is_close(basis: Basis, ideal: Basis) -> bool:
    if basis is ideal:
        return True
    centred = abs(basis.centre - ideal.centre) <= ideal.scale / 2
    return bool((centred & (abs(np.log2(basis.scale / ideal.scale)) <= 8)).all())
