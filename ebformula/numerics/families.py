"""Likelihoods y·t − size·b(t) for a count y, where t is the log odds or the log rate."""

from abc import ABC, abstractmethod

import numpy as np

from ebformula.numerics.arrays import Array

_LARGEST = 300.0  # keeps the square of exp(t) finite


class Family(ABC):
    """A cumulant function b. Its slope is the rate, and its curvature the variance of one trial."""

    name: str
    link_name: str
    largest_rate: float

    @abstractmethod
    def cumulant(self, t: Array) -> Array:
        """b(t)."""

    @abstractmethod
    def rate(self, t: Array) -> Array:
        """b′(t)."""

    @abstractmethod
    def link(self, rate: Array) -> Array:
        """The inverse of `rate`."""

    @abstractmethod
    def log_constant(self, y: Array, size: Array) -> Array:
        """The part of the log-likelihood that is free of t."""

    def variance(self, rate: Array) -> Array:
        """b″, as a function of the rate."""
        return rate * (1 - rate / self.largest_rate)

    def smoothed_rate(self, y: Array, size: Array) -> Array:
        """y/size, with half an observation of each kind so that its link is finite."""
        return (y + 0.5) / np.maximum(size + 1 / self.largest_rate, 1e-100)


class Poisson(Family):
    """b(t) = exp t."""

    name, link_name, largest_rate = "Poisson", "log", np.inf

    def cumulant(self, t: Array) -> Array:
        return np.exp(np.minimum(t, _LARGEST))

    def rate(self, t: Array) -> Array:
        return self.cumulant(t)

    def link(self, rate: Array) -> Array:
        return np.log(rate)

    def log_constant(self, y: Array, size: Array) -> Array:
        from scipy.special import gammaln, xlogy

        return xlogy(y, size) - gammaln(y + 1)


class Binomial(Family):
    """b(t) = log(1 + exp t)."""

    name, link_name, largest_rate = "binomial", "logit", 1.0

    def cumulant(self, t: Array) -> Array:
        return np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))

    def rate(self, t: Array) -> Array:
        return 1 / (1 + np.exp(np.minimum(-t, _LARGEST)))

    def link(self, rate: Array) -> Array:
        return np.log(rate) - np.log1p(-rate)

    def log_constant(self, y: Array, size: Array) -> Array:
        from scipy.special import gammaln

        return gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
