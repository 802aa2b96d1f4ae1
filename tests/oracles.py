"""Slow, obvious implementations, straight from the definitions, with n × n matrices."""

import numpy as np
from scipy.optimize import isotonic_regression


def wls(z, X, weights):
    root = np.sqrt(weights)
    return np.linalg.lstsq(X * root[:, None], z * root, rcond=None)[0]


def hat(X):
    return np.diag(X @ np.linalg.pinv(X))


def sure(z, mean, b, variance, h=0):
    return np.mean(b**2 * (z - mean) ** 2 + variance - 2 * b * variance * (1 - h), axis=-1)


def criterion(method, spreads, z, X, variance):
    """What the method minimises, at each value of A."""
    total = spreads[:, None] + variance
    b = variance / total
    if method == "sure1":
        return sure(z, X @ wls(z, X, np.ones(len(z))), b, variance, hat(X))
    root = b if method == "sure2" else total**-0.5
    Q, R = np.linalg.qr(X * root[..., None])
    residuals = z * root - (Q @ ((z * root)[:, None] @ Q).transpose(0, 2, 1))[..., 0]
    if method == "sure2":
        return np.mean(residuals**2 + variance - 2 * b * variance, axis=1)
    value = (np.log(total) + residuals**2).sum(axis=1)
    if method.startswith(("reml", "amrl")):
        value += 2 * np.log(np.abs(np.einsum("gpp->gp", R))).sum(axis=1)
    if method.endswith("-yl"):
        return value - 2 * np.log(np.arctan((spreads[:, None] / total).sum(axis=1))) / len(z)
    return value - 2 * np.log(spreads) if method in ("amrl", "ampl") else value


def monotone_steps(squares, credit, variance):
    """The best monotone b for each unit."""
    rung = np.unique(variance, return_inverse=True)[1]
    weights = np.maximum(np.bincount(rung, squares), 1e-200)
    return isotonic_regression(np.bincount(rung, credit) / weights, weights=weights).x.clip(0, 1)[
        rung
    ]


def mon_from(beta, z, X, variance, rounds=60):
    """Plain alternation from one start, and the SURE that it reaches."""
    value = np.inf
    for _ in range(rounds):
        b = monotone_steps((z - X @ beta) ** 2, variance, variance)
        beta = wls(z, X, b**2)
        value, before = sure(z, X @ beta, b, variance), value
        if before - value < 1e-10:
            break
    return value


def small_problem(seed, columns=None):
    """Few units, variances over a wide range, and often outliers, ties or no signal."""
    rng = np.random.default_rng(seed)
    p = rng.integers(0, 4) if columns is None else columns
    n = p + rng.integers(3, 25)
    variance = np.exp(rng.normal(0, rng.choice([0.3, 1.5, 3]), n))
    if rng.uniform() < 0.25:
        variance = rng.choice(variance[:3], n)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 3))])[:, :p]
    effects = rng.choice([0, 0.3, 1, 5]) * rng.standard_t(2, n)
    return effects + rng.standard_t(3, n) * variance**0.5, X, variance
