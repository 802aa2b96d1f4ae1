"""The nonparametric maximum-likelihood prior (Kiefer and Wolfowitz 1956)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ebformula.errors import InputError
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.flexible import FlexibleFit
from ebformula.estimators.guarded import normal_of, tail_at, tail_of
from ebformula.numerics.arrays import Array, pieces
from ebformula.numerics.mixtures import Mixture
from ebformula.numerics.simplex import mixture_weights
from ebformula.posteriors.base import Posterior
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior, Tail
from ebformula.protocol import Coefficients, Details, Estimator, Fit, Likelihood
from ebformula.sample import Sample

MAX_GRID = 5_000
_DEFAULT_GRID = 300
_CELLS = 40_000_000  # the largest likelihood matrix; beyond it, nearly equal units are merged
_GAP = 1e-6
_AFFORDABLE = 2.0  # the log-likelihood that smoothing may cost
_BLUR_STEP = 0.2  # how closely the log of the smoothing variance is found


@dataclass(frozen=True, eq=False)
class NPMLE(Estimator):
    """θ_i = m(x_i) + s(w_i)·u_i, with the law of u by maximum likelihood over all laws on a grid.

    m and s come from the normal model fitted by REML; without ``scale=``, s is 1. With ``log(se)``
    in both formulas this is Chen's CLOSE, and with ``z ~ 0`` it is the classical estimator.

    Parameters
    ----------
    grid : array_like, optional
        The values that u may take. By default they follow the data, at most a quarter of a standard
        error apart. If that takes more than 300, fewer are used, each widened to a narrow normal.
        Only the default prior gets a heavy tail, and is smoothed for the MSE and for decisions.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = {"z": [-5.2, -4.9, 4.8, 5.1], "se": [1.0] * 4}
    >>> ebf.eb("z ~ 0 | se", data).fit(ebf.NPMLE(grid=[-5, 0, 5])).fittedvalues.round(6).tolist()
    [-5.0, -5.0, 5.0, 5.0]
    """

    grid: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.grid is None:
            return
        grid = np.asarray(self.grid)
        if grid.dtype.kind not in "iuf" or grid.ndim != 1 or not np.isfinite(grid).all():
            raise InputError("grid must list finite values, as np.linspace(-3, 3, 300) does.")
        if not 0 < len(grid) <= MAX_GRID:
            raise InputError(f"grid must have from 1 to {MAX_GRID:,} values; got {len(grid):,}.")
        object.__setattr__(self, "grid", np.unique(grid.astype(float)))

    @property
    def name(self) -> str:
        """``"npmle"``."""
        return "npmle"

    @property
    def uses_scale(self) -> bool:
        """``scale=`` gives s."""
        return True

    def fit(self, sample: Sample) -> Fit:
        """Fit m and s, then the law of the standardised effects."""
        normal = FayHerriot().fit(sample)
        fitted = normal_of(normal.posterior())
        laws, gaps = zip(*map(self._fit_law, *_standardised(normal, fitted)), strict=True)
        shape = np.zeros((3, len(laws), max(law.shape[1] for law in laws), 1))
        for k, law in enumerate(laws):
            shape[:, k, : law.shape[1], 0] = law
        tail = tail_of(fitted) if self.grid is None else None
        return NPMLEFit(self, sample, normal, Mixture(*shape), max(gaps), tail)

    def _fit_law(self, values: Array, errors: Array, blur: float = 0.0) -> tuple[Array, float]:
        """The weights, places and variances of the components in use, and the duality gap."""
        grid, width = (np.asarray(self.grid), 0.0)
        if self.grid is None:
            grid, width = _lattice(values, np.hypot(errors, blur**0.5))
        width = max(width, blur**0.5)
        values, errors, counts = _merge(values, np.hypot(errors, width), _CELLS // len(grid))
        edges = (grid[1:] + grid[:-1]) / 2
        closest = ((values - grid[np.searchsorted(edges, values)]) / errors) ** 2
        likelihoods = np.empty((len(grid), len(values)))
        for rows in pieces(len(values), len(grid)):
            distance = ((values[rows] - grid[:, None]) / errors[rows]) ** 2
            # The floor keeps products of two entries clear of underflow, which is slow.
            likelihoods[:, rows] = np.exp(np.maximum((closest[rows] - distance) / 2, -150))
        rough = _round(values, np.maximum(2 * errors, np.ptp(values) / 100))
        start = np.bincount(np.searchsorted(edges, rough), counts, minlength=len(grid))
        weights, gap = mixture_weights(likelihoods, counts, start / start.sum(), _GAP)
        used = weights > 0
        return np.stack([weights[used], grid[used], np.full(used.sum(), width**2)]), gap


def _standardised(normal: Fit, fitted: Posterior) -> list[Array]:
    """(z − m)/s and σ/s, both (B, n)."""
    (location, scale), sample = _location_scale(normal, fitted), fitted.sample
    return list(
        np.broadcast_arrays((sample.z - location) / scale, np.sqrt(sample.variance) / scale)
    )


def _location_scale(normal: Fit, posterior: Posterior) -> tuple[Array, Array]:
    """m and s for the posterior's units."""
    if normal.sample.units.W is None or posterior.prior_variance is None:
        return posterior.prior_mean, np.ones((1, 1))
    # Where the normal model finds A = 0, the residuals must still have a scale.
    floor = normal.sample.variance.min() / normal.sample.n
    return posterior.prior_mean, np.sqrt(np.maximum(posterior.prior_variance, floor))


def _round(values: Array, steps: Array) -> Array:
    """Round each value by at most its step, onto lattices that nest in one another."""
    unit = steps.min()
    spacing = unit * 2 ** np.floor(np.log2(steps / unit) + 1e-9)
    return np.round(values / spacing) * spacing


def _lattice(values: Array, errors: Array) -> tuple[Array, float]:
    """Grid points wherever there are data, and the width that each needs to cover its cell."""
    finest, least = errors.min() / 4, np.quantile(errors, 0.25) / 4
    span = np.linspace(values.min(), values.max(), 64)
    points, steps = np.append(values, span), np.append(errors / 4, np.full(64, least))
    spacing = finest
    while len(grid := np.unique(_round(points, np.maximum(steps, spacing)))) > _DEFAULT_GRID:
        spacing *= 2
    return grid, 0.6 * spacing * (spacing > finest)


def _merge(values: Array, errors: Array, most: int) -> tuple[Array, Array, Array]:
    """At most `most` units, with counts: those within a small share of an error become one."""
    if len(values) <= most:
        return values, errors, np.ones(len(values))
    for share in 0.01 * 1.5 ** np.arange(60):
        band = np.round(np.log(errors / errors.min()) / share)
        place = np.round(values / (share * errors.min() * np.exp(share * band)))
        keys = (place - place.min()) * (band.max() + 1) + band
        if len(cells := np.unique(keys)) <= most:
            break
    cell = np.searchsorted(cells, keys)
    counts = np.bincount(cell).astype(float)
    return np.bincount(cell, values) / counts, np.bincount(cell, errors) / counts, counts


@dataclass(frozen=True, eq=False)
class NPMLEFit(FlexibleFit):
    """A fitted law for the standardised effects."""

    normal: Fit
    shape: Mixture
    gap: float
    tail: Tail | None
    blur: float = 0.0

    def predict(self, sample: Sample) -> MixturePosterior:
        """Bayes' rule under the fitted prior."""
        normal = normal_of(self.normal.predict(sample))
        tail = self.tail and tail_at(self.tail, normal)
        prior = MixturePrior(*_location_scale(self.normal, normal), self.shape, tail, self.blur)
        return MixturePosterior.under(sample, prior)

    @property
    def converged(self) -> bool:
        """Whether the duality gap closed."""
        return self.normal.converged and self.gap <= max(_GAP, 1e-9 * self.sample.n)

    def generator(self) -> Fit:
        """A supported default prior is smoothed first."""
        return self._smoothest if self.tail and self.supported else super().generator()

    @cached_property
    def _smoothest(self) -> "NPMLEFit":
        """The same fit with the widest components that cost little likelihood.

        The maximum is always a few atoms, even for a smooth truth, and claims too much certainty
        about which side of a threshold a unit is on.
        """
        assert isinstance(self.estimator, NPMLE)
        fitted, least = self.normal.posterior(), self.likelihood().value - _AFFORDABLE
        values, errors = (x[0] for x in _standardised(self.normal, fitted))
        best, low, high = self, np.log(errors.min() ** 2 / self.sample.n), np.log(values.var())
        while high - low > _BLUR_STEP:
            middle = (low + high) / 2
            law, gap = self.estimator._fit_law(values, errors, np.exp(middle))
            trial = replace(self, shape=Mixture(*law[:, None, :, None]), gap=gap, blur=law[2, 0])
            if trial.likelihood().value >= least:
                best, low = trial, middle
            else:
                high = middle
        return best

    def coefficients(self) -> Coefficients | None:
        """The normal model's."""
        return self.normal.coefficients()

    def scale_coefficients(self) -> Coefficients | None:
        """The normal model's, for log s²."""
        return self.normal.scale_coefficients()

    def likelihood(self) -> Likelihood:
        """The mixture likelihood, which has no fixed number of parameters."""
        value = self.predict(self.sample).log_likelihood()[0]
        return Likelihood(float(value), None)

    def details(self) -> Details:
        """The size of the support, and how close the likelihood is to its maximum."""
        figures = {"support points": self.shape.weights.size, "duality gap": max(self.gap, 0)}
        return Details({"Nonparametric prior": figures})
