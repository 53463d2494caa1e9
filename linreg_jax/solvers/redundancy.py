"""Find the columns that carry nothing of their own, and take them out of a factor."""

import dataclasses

import numpy as np

from linreg_jax.core.features import Basis, Terms
from linreg_jax.core.solve import is_redundant, rounding_noise
from linreg_jax.solvers.factor import Factor, solve_triangle


@dataclasses.dataclass(frozen=True)
class Rounding:
    """How far rounding has moved each of the design's columns."""

    noise: np.ndarray
    constant: np.ndarray
    """Marks the columns that nothing else has moved."""
    terms: Terms

    @classmethod
    def of(
        cls,
        basis: Basis,
        mean: np.ndarray,
        sd: np.ndarray,
        input_eps: np.ndarray,
        working_eps: float,
    ) -> "Rounding":
        n = min(basis.terms.features, len(mean))
        mean = mean.copy()
        mean[:n] += (basis.centre / basis.scale)[:n]  # the input was rounded before it was centred
        input_eps = np.append(input_eps[:n], np.full(len(mean) - n, input_eps.max(initial=0)))
        noise = rounding_noise(mean, sd, input_eps, working_eps)
        return cls(noise, sd <= input_eps * abs(mean), basis.terms)

    def varying(self, with_multiples: bool) -> np.ndarray:
        """List the columns that are not constant nor, if asked, a multiple of a constant."""
        out = self.constant.copy()
        for column in np.flatnonzero(out).tolist() if with_multiples else ():
            out[[i for i in self.terms.multiples(column) if i < len(out)]] = True
        return np.flatnonzero(~out)


def without_redundant(factor: Factor, rounding: Rounding) -> Factor:
    """Drop each column that earlier ones explain, and the higher terms that contain it."""
    doomed: set[int] = set()
    place, suspects = 0, _suspects(factor, rounding)
    while (suspects or doomed) and place < len(factor.columns):
        column = int(factor.columns[place])
        if column in doomed or (column in suspects and _is_explained(factor, place, rounding)):
            doomed.update(rounding.terms.multiples(column))
            factor = factor.without(place)
        else:
            place += 1
    return factor


def _suspects(factor: Factor, rounding: Rounding) -> set[int]:
    small = abs(factor.root.diagonal()) <= 0.01 * factor.sd + 1e3 * rounding.noise[factor.columns]
    return set(factor.columns[small].tolist())


def _is_explained(factor: Factor, place: int, rounding: Rounding) -> bool:
    root = factor.root
    recipe = np.append(solve_triangle(root[:place, :place], root[:place, [place]]), -1)
    noise = rounding.noise[factor.columns[: place + 1]]
    return bool(is_redundant(abs(root[place, place]), recipe, noise))


def independent_part(wide: Factor, rounding: Rounding, rank: int) -> Factor:
    """Find the first independent columns of wide data, a window at a time, so as to avoid n³."""
    places, size = np.arange(0), len(wide.root)
    factor = wide.select(places).triangular()
    for start in range(0, len(wide.columns), size):
        if len(places) >= rank:
            break
        window = np.append(places, np.arange(start, min(start + size, len(wide.columns))))
        factor = without_redundant(wide.select(window).triangular(), rounding)
        places = np.searchsorted(wide.columns, factor.columns)
    return factor if len(places) <= rank else wide.select(places[:rank]).triangular()
