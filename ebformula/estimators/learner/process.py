"""A Gaussian process with a length scale for each column, on a subset of the rows as centres."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from .arrays import Array
from .covariates import Covariates
from .linear import Member, fit_ridge
from .sample import Sample

_TUNING_CENTRES = 64
_TUNING_ROWS = 2000
_CENTRES = 200
_ITERATIONS = 20
_JITTER = 1e-6
RATE, DF = 0.5, 1.0


@dataclass(frozen=True, eq=False)
class Kernel:
    """Nyström features of a Matérn 5/2 kernel in the distance between `scales * x`."""

    columns: list[int]
    scales: Array
    centres: Array
    whitener: Array

    @property
    def support(self) -> frozenset[int]:
        return frozenset()

    def basis(self, x: Covariates) -> Array:
        points = self.scales[:, None] * x.warped[self.columns]
        return self.whitener @ _matern(self.centres, points)[0]


def fit_process(sample: Sample, columns: list[int]) -> Member:
    """Choose the length scales by marginal likelihood, and fit the process."""
    tuning = sample.take(slice(_TUNING_ROWS))
    start = np.r_[np.full(len(columns), np.log(1.5 / np.sqrt(len(columns)))), 0.5]
    optimum = minimize(
        _objective,
        start,
        args=(tuning, tuning.x.warped[columns]),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-6, 3.5)] * len(columns) + [(-6, 10)],
        options={"maxfun": _ITERATIONS, "maxiter": _ITERATIONS, "ftol": 1e-3},
    )
    scales = np.exp(optimum.x[:-1])
    centres = scales[:, None] * sample.x.warped[columns, :_CENTRES]
    kernel = Kernel(columns, scales, centres, _whitener(_matern(centres, centres)[0]))
    relevance = scales**2 / (scales**2 + 0.1 * np.max(scales**2))
    return fit_ridge(sample, kernel, optimism=1 + DF * float(relevance.sum()))


def _objective(parameters: Array, sample: Sample, u: Array) -> tuple[float, Array]:
    """Return minus the log posterior of the log scales and log amplitude, and its gradient."""
    scales, amplitude = np.exp(parameters[:-1]), np.exp(parameters[-1])
    points = scales[:, None] * u
    centres = points[:, :_TUNING_CENTRES]
    size = centres.shape[1]
    kernel, slope = _matern(centres, points)
    whitener = np.sqrt(amplitude) * _whitener(kernel[:, :size])
    basis = sample.whiten(whitener @ kernel)
    root = _whitener(basis @ basis.T + np.eye(size))
    covariance = root.T @ root
    coefficients = covariance @ (basis @ sample.target)
    residuals = sample.target - coefficients @ basis
    squares = residuals @ residuals + coefficients @ coefficients
    evidence = sample.log_likelihood(squares) + np.log(root.diagonal()).sum()

    pull = coefficients / sample.noise(squares)
    surplus = np.outer(pull, coefficients) + covariance - np.eye(size)
    by_kernel = np.outer(whitener.T @ pull, residuals) - (whitener.T @ covariance) @ basis
    by_kernel *= sample.root
    by_kernel[:, :size] -= whitener.T @ surplus @ whitener / (2 * amplitude)
    by_kernel *= slope
    by_scale = points**2 @ by_kernel.sum(axis=0) + centres**2 @ by_kernel.sum(axis=1)
    by_scale -= 2 * ((centres @ by_kernel) * points).sum(axis=1)

    penalty = RATE * scales.sum() + parameters[-1] ** 2 / 18
    gradient = np.r_[RATE * scales - by_scale, parameters[-1] / 9 - surplus.trace() / 2]
    return float(
        penalty - evidence - sample.log_likelihood(sample.target @ sample.target) * -1
    ), gradient


def _matern(centres: Array, points: Array) -> tuple[Array, Array]:
    """Evaluate the kernel, and twice its derivative in the squared distance."""
    distance = (-10 * centres.T) @ points
    distance += 5 * (points**2).sum(axis=0)
    distance += 5 * (centres**2).sum(axis=0)[:, None]
    np.sqrt(np.abs(distance, out=distance), out=distance)
    decay = np.exp(-distance)
    linear_part = (1 + distance) * decay
    decay *= distance**2 / 3
    return linear_part + decay, -5 / 3 * linear_part


def _whitener(matrix: Array) -> Array:
    """Invert the Cholesky factor of a matrix that may be singular."""
    factor = np.linalg.cholesky(matrix + _JITTER * np.eye(len(matrix)))
    return np.asarray(lapack.dtrtri(factor, lower=True)[0])
