"""A normal prior with a heavy tail added, for methods that must not over-shrink a far reading."""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.estimators.counts.exact import CountFit
from ebformula.numerics.arrays import Array, pieces
from ebformula.posteriors.base import NormalPosterior, Posterior
from ebformula.posteriors.mixture import STANDARD_NORMAL, MixturePosterior, MixturePrior, Tail
from ebformula.protocol import Fit
from ebformula.sample import Sample


def normal_of(posterior: Posterior) -> NormalPosterior:
    """The posterior of a fit that is known to have a normal prior."""
    assert posterior.normal is not None
    return posterior.normal


def tail_of(fitted: NormalPosterior) -> Tail:
    """The tail beyond a normal fit. `tail_at` carries it to other units."""
    return Tail.beyond(fitted.sample, fitted.sample.z - fitted.prior_mean, np.zeros((1, 1)))


def tail_at(tail: Tail, normal: NormalPosterior) -> Tail:
    """That tail, for units with these prior variances."""
    return replace(tail, unit=tail.unit + normal.A)


def guard(posterior: Posterior, normal: NormalPosterior, tail: Tail) -> tuple[Array, Array]:
    """Any rule's estimates and γ, moved to the tail's as far as a reading seems to come from it."""
    sample, tail = normal.sample, tail_at(tail, normal)
    mean, gamma = np.empty((2, *normal.mean.shape))
    own_mean, own_gamma, A = (
        np.broadcast_to(x, mean.shape) for x in (posterior.mean, posterior.gamma, normal.A)
    )
    centre = np.broadcast_to(normal.prior_mean, mean.shape)
    cautious = sample.errors.cautious_variance(sample.variance)
    for rows in pieces(sample.n, 16 * len(mean)):
        z, variance = sample.z[:, rows], cautious[rows]
        far, log_far = tail.at(centre[:, rows], rows).update(z, variance)
        total, far_mean = A[:, rows] + variance, far.mean()
        pull = (z - centre[:, rows]) / total
        log_near = -(np.log(2 * np.pi * total) + pull**2 * total) / 2
        chance = 1 / (1 + np.exp(np.minimum(log_near - log_far - np.log(tail.weight), 700)))
        gap = far_mean - own_mean[:, rows]
        mean[:, rows] = own_mean[:, rows] + chance * gap
        # By Tweedie's formula, the tail's log density has slope (its mean − z)/σ².
        turn = chance * (1 - chance) * ((far_mean - z) / variance + pull) * gap
        gamma[:, rows] = (
            (1 - chance) * own_gamma[:, rows] + chance * far.variance() / variance + turn
        )
    return mean, gamma


@dataclass(frozen=True, eq=False)
class _GuardedPosterior(MixturePosterior):
    """The posterior under a normal prior and a tail."""

    body: NormalPosterior

    @property
    def normal(self) -> NormalPosterior:
        """The posterior without the tail."""
        return self.body


@dataclass(frozen=True, eq=False)
class GuardedNormal(Fit):
    """A generator whose posterior variance is right for a far reading too."""

    body: Fit
    tail: Tail

    def at(self, rows: Sample | None) -> Posterior:
        """The body's posterior, with the tail where there is a reading."""
        normal = normal_of(self.body.at(rows))
        if not normal.sample.observed:
            return normal
        location = np.broadcast_to(normal.prior_mean, normal.mean.shape)
        prior = MixturePrior(
            location, np.sqrt(normal.A), STANDARD_NORMAL, tail_at(self.tail, normal)
        )
        return _GuardedPosterior(**vars(MixturePosterior.under(normal.sample, prior)), body=normal)

    def posterior(self) -> Posterior:
        """That of the fitted units."""
        return self.at(None)

    def predict(self, sample: Sample) -> Posterior:
        """That of other units."""
        return self.at(sample)

    def variance_correction(self, rows: Sample | None) -> Array | float:
        """The body's, since the tail is not fitted."""
        return self.body.variance_correction(rows)

    def normal_model(self) -> Fit:
        """The fit without the tail."""
        return self.body


def with_tail(fit: Fit) -> Fit:
    """A fit with a normal prior, with a heavy tail added."""
    if isinstance(fit, CountFit):
        return replace(fit, guarded=True)
    if fit.sample.errors.counts is not None:
        return fit
    return GuardedNormal(fit.estimator, fit.sample, fit, tail_of(normal_of(fit.posterior())))
