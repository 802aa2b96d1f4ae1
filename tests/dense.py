"""Shared terms by dense matrices, straight from their definitions."""

import numpy as np
import pandas as pd
from scipy import optimize


def lattice(rows, columns):
    """Rook neighbours."""
    place = np.indices((rows, columns)).reshape(2, -1).T
    return (np.abs(place[:, None] - place).sum(axis=2) == 1).astype(float)


def same(labels):
    labels = np.asarray(labels)
    return (labels[:, None] == labels).astype(float)


def sar(W, areas, A, rho):
    root = np.linalg.inv(np.eye(len(W)) - rho * W / np.maximum(W.sum(axis=1), 1e-300)[:, None])
    return A * (root @ root.T)[np.ix_(areas, areas)]


def car(W, areas, A, rho):
    precision = (1 - rho) * np.eye(len(W)) + rho * (np.diag(W.sum(axis=1)) - W)
    return A * np.linalg.inv(precision)[np.ix_(areas, areas)]


def ar1(series, times, A, rho):
    times = np.asarray(times)
    return A * same(series) * rho ** np.abs(times[:, None] - times)


def slopes(groups, Z, first, second, correlation):
    between = correlation * np.sqrt(first * second)
    return same(groups) * (Z @ [[first, between], [between, second]] @ Z.T)


def as_matrix(variance):
    return np.diag(variance) if np.ndim(variance) == 1 else variance


def likelihood(G, X, z, variance, restricted):
    """Twice the negative log-likelihood, less its constant."""
    V = G + as_matrix(variance)
    information = X.T @ np.linalg.solve(V, X)
    left = z - X @ np.linalg.solve(information, X.T @ np.linalg.solve(V, z))
    extra = restricted * np.linalg.slogdet(information)[1]
    return np.linalg.slogdet(V)[1] + left @ np.linalg.solve(V, left) + extra


def blup(G, X, z, variance):
    """β, its covariance, and each θ's mean and covariance. A row with no z has NaN."""
    seen = ~np.isnan(z)
    inverse = np.linalg.inv((G + as_matrix(variance))[np.ix_(seen, seen)])
    covariance = np.linalg.inv(X[seen].T @ inverse @ X[seen])
    beta, gain = covariance @ X[seen].T @ inverse @ z[seen], G[:, seen] @ inverse
    left = X - gain @ X[seen]
    errors = G - gain @ G[seen] + left @ covariance @ left.T
    return beta, covariance, X @ beta + gain @ (z[seen] - X[seen] @ beta), errors


def lowest(criterion, bounds, starts, rng):
    """The least of many local minima."""
    low, high = np.array(bounds).T
    points = low + (np.minimum(high, 3) - low) * rng.uniform(size=(starts, len(bounds)))
    return min(optimize.minimize(criterion, x, bounds=bounds).fun for x in points)


def panel(seed, side=5, years=4):
    """An unbalanced panel with repeated rows, on a map with an island and two components."""
    rng, W = np.random.default_rng(seed), np.zeros((side**2 + 3,) * 2)
    W[:-3, :-3], W[-2, -3], W[-3, -2] = lattice(side, side), 1, 1
    area, year = np.indices((len(W), years)).reshape(2, -1)
    rows = np.sort(rng.choice(len(area), len(area) * 9 // 10))
    rows = np.append(rows, len(area) - 1)
    data = pd.DataFrame({"area": area[rows], "year": 2000 + year[rows] + (year[rows] > 1)})
    n = len(data)
    data = data.assign(state=data.area // 4, x=rng.normal(size=n), se=rng.lognormal(-0.7, 0.5, n))
    G = car(W, data.area, 1, 0.8) + ar1(data.area, data.year, 0.5, 0.6) + 0.3 * same(data.state)
    G += 0.2 * same(data.state) * np.outer(data.x, data.x) + 0.2 * same(data.year)
    theta = 1 + data.x + np.linalg.cholesky(G + 0.1 * np.eye(n)) @ rng.normal(size=n)
    return data.assign(theta=theta, z=rng.normal(theta, data.se)), W
