"""Inputs, and answers that owe nothing to the package."""

import contextlib
from fractions import Fraction

import jax.monitoring
import numpy as np

A = np.arange(100.0, 2001, 100), 50 + 0.2 * np.arange(100.0, 2001, 100)
B = np.arange(4.0), 1 + 2 * np.arange(4.0)


def problem(rows=60, features=3, targets=None, seed=0, noise=0.5):
    random, shape = np.random.default_rng(seed), () if targets is None else (targets,)
    x = random.normal(size=(rows, features)) + 0.5
    slopes = random.normal(size=(features, *shape))
    return x, 2 + x @ slopes + noise * random.normal(size=(rows, *shape))


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def lstsq(x, y, weights=None, l2=0.0):
    """Minimise the weighted mean squared error plus a ridge on the raw slopes, by NumPy's SVD."""
    weights = np.ones(len(x)) if weights is None else weights
    roots = np.sqrt(weights / weights.sum())
    design = with_ones(x) * roots[:, None]
    ridge = np.sqrt(l2) * np.eye(design.shape[1])[1:]
    target = np.concatenate([(np.transpose(y) * roots).T, np.zeros((len(ridge), *np.shape(y)[1:]))])
    return np.linalg.lstsq(np.vstack([design, ridge]), target)[0]


def shortest(x, y, weights=None, l2=0.0):
    """Ridge and its limit, from NumPy's SVD of the centred rows."""
    shares = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    x_mean, y_mean, roots = shares @ x, shares @ y, np.sqrt(shares)
    u, s, vt = np.linalg.svd(roots[:, None] * (x - x_mean), full_matrices=False)
    gains = np.divide(s, s**2 + l2, out=0 * s, where=s > 1e-12)
    slopes = vt.T @ (gains * (u.T @ (roots * (y - y_mean))))
    return np.r_[y_mean - x_mean @ slopes, slopes]


def constrained(x, y, weights=None, l2=0.0, l1=0.0, bounds=(None, None), intercept=True):
    """Minimise J for one target, by coordinate descent until nothing moves."""
    n, shares = x.shape[1], np.ones(len(x)) if weights is None else weights
    shares, slopes = shares / shares.sum(), np.zeros(n)
    x_mean, y_mean = (shares @ x, shares @ y) if intercept else (np.zeros(n), 0)
    gram, pulls = (x - x_mean).T * shares @ (x - x_mean), (y - y_mean) * shares @ (x - x_mean)
    sides = [end if s is None else s for s, end in zip(bounds, (-np.inf, np.inf), strict=True)]
    l2, l1, low, high = (np.broadcast_to(value, n) for value in (l2, l1, *sides))
    for _ in range(100_000):
        before = slopes.copy()
        for j in range(n):
            pull = pulls[j] - gram[j] @ slopes + gram[j, j] * slopes[j]
            free = np.sign(pull) * max(abs(pull) - l1[j], 0) / (gram[j, j] + l2[j] or 1)
            slopes[j] = min(max(free, low[j]), high[j])
        if abs(slopes - before).max() <= 1e-15 * abs(slopes).max():
            return np.r_[y_mean - x_mean @ slopes, slopes]
    raise AssertionError("The oracle has not converged.")


def rational_fit(x, y, degree=1):
    """Solve the normal equations in exact arithmetic. Give θ and the residual deviation."""
    x = np.reshape(x, (len(y), -1))
    rows = [[Fraction(1), *(Fraction(v) ** p for p in range(1, degree + 1) for v in r)] for r in x]
    design, target = np.array(rows), np.array([Fraction(v) for v in y])
    system = np.column_stack([design.T @ design, design.T @ target])
    for i in range(len(system)):
        system[i] /= system[i, i]
        for j in set(range(len(system))) - {i}:
            system[j] -= system[j, i] * system[i]
    residuals = target - design @ system[:, -1]
    return system[:, -1].astype(float), float(residuals @ residuals / (len(y) - len(system))) ** 0.5


def digits(values, truth):
    truth = np.array(truth, float)
    error = np.max(abs(np.array(values) - truth) / np.where(truth == 0, 1, abs(truth)))
    return -np.log10(max(error, 1e-15))


_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compiled.append(event) if "backend_compile" in event else None
)


@contextlib.contextmanager
def compilations():
    """Give a list that, afterwards, has an entry for each compilation."""
    before, found = len(_compiled), []
    yield found
    found += _compiled[before:]
