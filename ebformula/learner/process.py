"""A Gaussian process with a length scale for each column, on a subset of the rows as centres."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from ebformula.learner.covariates import CovariateViews
from ebformula.learner.linear import Member, fit_ridge
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_TUNING_CENTRES = 64
_TUNING_ROWS = 2000
_CENTRES = 200, 400
_ITERATIONS = 15
_JITTER = 1e-6
_SCALE_RATE = 0.5  # Of the exponential prior on each inverse length scale.
_AMPLITUDE_SD = 3.0  # Of the normal prior on the log amplitude.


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

    def basis(self, x: CovariateViews) -> Array:
        points = self.scales[:, None] * x.warped[self.columns]
        return self.whitener @ _matern(self.centres, points)[0]


def fit_process(sample: WeightedSample, columns: list[int]) -> Member:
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
    centres = scales[:, None] * sample.x.warped[columns, : np.clip(sample.n // 8, *_CENTRES)]
    kernel = Kernel(columns, scales, centres, _whitener(_matern(centres, centres)[0]))
    relevance = scales**2 / (scales**2 + 0.1 * np.max(scales**2))
    return fit_ridge(sample, kernel, tuned=1 + float(relevance.sum()))


def _objective(parameters: Array, sample: WeightedSample, u: Array) -> tuple[float, Array]:
    """Return minus the log posterior of the log scales and log amplitude, and its gradient."""
    scales, log_amplitude = np.exp(parameters[:-1]), parameters[-1]
    evidence, gradient = _evidence(scales, np.exp(log_amplitude), sample, u)
    penalty = _SCALE_RATE * scales.sum() + 0.5 * (log_amplitude / _AMPLITUDE_SD) ** 2
    by_penalty = np.r_[_SCALE_RATE * scales, log_amplitude / _AMPLITUDE_SD**2]
    return float(penalty - evidence), by_penalty - gradient


def _evidence(
    scales: Array, amplitude: float, sample: WeightedSample, u: Array
) -> tuple[float, Array]:
    """Return the log Bayes factor against a constant, and its gradient in the log parameters."""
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
    evidence -= sample.log_likelihood(sample.target @ sample.target)

    pull = coefficients / sample.noise(squares)
    surplus = np.outer(pull, coefficients) + covariance - np.eye(size)
    by_kernel = np.outer(whitener.T @ pull, residuals) - (whitener.T @ covariance) @ basis
    by_kernel *= sample.root
    by_kernel[:, :size] -= whitener.T @ surplus @ whitener / (2 * amplitude)
    by_kernel *= slope
    by_scale = points**2 @ by_kernel.sum(axis=0) + centres**2 @ by_kernel.sum(axis=1)
    by_scale -= 2 * ((centres @ by_kernel) * points).sum(axis=1)
    return float(evidence), np.r_[by_scale, surplus.trace() / 2]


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
