"""Awkward data, and the helpers that the tests of losses share."""

import numpy as np
from scipy.optimize import linprog

import linreg_jax as lj


def fit(x, y, loss, **keywords):
    return lj.fit(x, y, solver=lj.Descent(loss=loss), **keywords)


def awkward(kind, m=1500):
    """Give x, y and weights."""
    random = np.random.default_rng(len(kind))
    x, noise = random.normal(size=(m, 3)), random.normal(size=m)
    y, ones, half = 3 + x @ [1, -2, 0] + noise, np.ones(m), np.arange(m) % 2
    rare = np.eye(4)[np.r_[1, 2, 2, [3] * 5, [0] * (m - 8)], 1:]
    return {
        "heavy tails": (x, y + random.standard_cauchy(m), ones),
        "whole numbers": (np.round(x), np.round(y), ones),
        "counts": (x, random.poisson(2, m), ones),
        "mostly zeros": (x, np.where(random.random(m) < 0.8, 0, np.exp(noise)), ones),
        "zeros in one level": (np.c_[half, half * x[:, 0]], half * y, ones),
        "weights": (x, y, random.lognormal(0, 1.5, m) * (random.random(m) < 0.8)),
        "rare indicators": (np.c_[x, rare], y + rare @ [1e5, -50, 7], ones),
        "noise that differs": (np.c_[x, half], y + 1e3 * half * noise, ones),
        "sorted": (x[np.argsort(y)], np.sort(y), ones),
        "times": (np.c_[1.7e9 + np.arange(m), x], y + np.arange(m), ones),
    }[kind]


def pinball(excess, tau):
    return np.maximum(tau * excess, (tau - 1) * excess)


def standardised(x, weights):
    x = x - np.average(x, axis=0, weights=weights)
    return x / (sd := np.sqrt(np.average(x**2, axis=0, weights=weights))), sd


def least_pinball(x, y, tau, weights, l1=0.0):
    """Give the linear programme's J, by HiGHS on its dual."""
    z, shares = standardised(x, weights)[0], weights / weights.mean()
    limits = {"A_ub": np.r_[z.T, -z.T], "b_ub": np.full(2 * z.shape[1], l1 * len(y))}
    bounds = np.c_[(tau - 1) * shares, tau * shares]
    return -linprog(-y, A_eq=[np.ones(len(y))], b_eq=[0], bounds=bounds, **limits).fun / len(y)
