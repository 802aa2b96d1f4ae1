"""The Fay-Herriot model with covariates for the spread: θ_i ~ N(x_i′β, exp(w_i′α))."""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.linear import RegressionFit
from ebformula.findings import Coefficients, Details, Likelihood, Note
from ebformula.numerics.arrays import Array, Indices, Mask
from ebformula.numerics.ascent import ascend, best_start, newton_step, shorten
from ebformula.numerics.basis import Basis
from ebformula.numerics.columns import Coordinates
from ebformula.posteriors.base import NormalPosterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

_MAX_LOG = 200.0  # keeps exp() finite however far α runs
_ROUNDS = 100
_MOST_TILTED = 5  # coefficients; two more starts for each would cost too much beyond this
LOOSE = 30.0  # a standard error of log A at which the maximum is as good as at infinity
PRIOR_SD = 2.0
PENALISED = Note(
    "The likelihood is greatest where some units have A = 0, so the scale coefficients have no "
    "finite estimate. They were drawn towards one A, by a prior with a standard deviation of "
    f"{PRIOR_SD:g} on log A.",
    "A simpler scale formula may do better.",
)


def scale_basis(sample: Sample) -> Basis:
    """The covariates of the spread, orthonormal over the units; an intercept if there are none."""
    W = np.ones((sample.n, 1)) if sample.units.W is None else sample.units.W
    needed = W.shape[1] + sample.units.basis.rank
    if sample.n < needed:
        raise InputError(
            f"{sample.n} sampled units are too few for {needed} coefficients, those of scale= "
            "included. Drop terms."
        )
    return Basis.of(W, Coordinates.orthonormal(W))


def scale_index(basis: Basis, alpha: Array, sample: Sample) -> Array:
    """w′α for any units, held within the range of the fitted ones: (B, n), or (B, 1)."""
    fitted = basis.times(alpha)
    if sample.units.W is None:
        return fitted[:, :1]
    index = Basis.of(sample.units.W, basis.coordinates).times(alpha)
    return np.clip(index, fitted.min(axis=1, keepdims=True), fitted.max(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class _Criterion:
    """ℓ or ℓ_R as a function of α, with β profiled out, less ridge·|α − centre|²/2."""

    sample: Sample
    scale: Basis
    restricted: bool
    centre: Array  # (B, k)
    ridge: Array  # (B, 1)

    def evaluate(self, alpha: Array, members: Indices) -> tuple[Array, Array, Array, Array]:
        """The value, its gradient, an approximation to its information, and β."""
        basis, variance, z = self.sample.units.basis, self.sample.variance, self.sample.z[members]
        A = np.exp(np.minimum(self.scale.times(alpha), _MAX_LOG))
        weights = 1 / (A + variance)
        factor = basis.gram(weights).factor()
        beta = factor.solve(basis.cross(weights * z)[:, None])[:, 0]
        squares = weights * (z - basis.times(beta)) ** 2
        # Dividing by σ² leaves a value that, like the stopping rule, is free of units.
        value = (np.log(weights * variance) - squares).sum(axis=1) / 2
        surprise, gamma = squares - 1, A * weights
        if self.restricted:
            value -= (factor.logdet() + basis.rank * np.log(variance.mean())) / 2
            surprise += weights * basis.leverage(factor)
        curvature = gamma * (gamma * (2 * surprise + 1) - surprise) / 2
        ridge, strayed = self.ridge[members], alpha - self.centre[members]
        return (
            value - (ridge * strayed**2).sum(axis=1) / 2,
            self.scale.cross(gamma * surprise) / 2 - ridge * strayed,
            self.scale.gram(curvature).core + ridge[..., None] * np.eye(self.scale.rank),
            beta,
        )

    def maximise(self, starts: list[Array]) -> tuple[Array, Array, "_Criterion", Mask]:
        """Newton's method from each start: the best β and α, the criterion, and which settled."""

        def objective(alpha: Array, members: Indices) -> tuple[Array, Array]:
            value, gradient, information, _ = self.evaluate(alpha, members)
            step = newton_step(gradient, information)
            return value, shorten(step, self.scale.times(step))

        alpha, done = best_start([ascend(objective, start, rounds=_ROUNDS) for start in starts])
        return self.evaluate(alpha, np.arange(len(alpha)))[3], alpha, self, done

    def is_loose(self, alpha: Array) -> Mask:
        """Whether the likelihood leaves some unit's log A all but undetermined."""
        gamma = 1 / (
            1
            + self.sample.variance * np.exp(-np.clip(self.scale.times(alpha), -_MAX_LOG, _MAX_LOG))
        )
        expected = self.scale.gram(gamma**2 / 2).core
        covariance = np.stack([invert_information(each) for each in expected])
        return self.scale.quadratic(covariance).max(axis=1) > LOOSE**2


def fit_location_scale(
    estimator: Estimator, sample: Sample, constant: Array, restricted: bool
) -> "LocationScaleFit":
    """The fit with the sample's own covariates for the spread."""
    found = maximise_scale(sample, scale_basis(sample), constant, restricted)
    return LocationScaleFit(estimator, sample, *found)


def maximise_scale(
    sample: Sample, scale: Basis, constant: Array, restricted: bool
) -> tuple[Array, Array, _Criterion, Mask]:
    """Maximise over α, starting from the best `constant` A and, for few units, from tilts of it.

    Returns β, α, the criterion, and which members converged.
    """
    level = np.log(np.maximum(constant, 0.1 * np.median(sample.variance)))
    flat = scale.cross(np.broadcast_to(level[:, None], sample.z.shape))
    criterion = _Criterion(sample, scale, restricted, flat, np.zeros((len(flat), 1)))
    starts = [flat]
    if sample.n <= 100 * scale.rank and scale.rank <= _MOST_TILTED:
        varying = np.eye(scale.rank)[scale.dense.std(axis=1) * sample.n**0.5 > 1e-6]
        starts += [flat + sign * 2 * sample.n**0.5 * axis for axis in varying for sign in (-1, 1)]
    found = criterion.maximise(starts)
    if not (loose := criterion.is_loose(found[1])).any():
        return found
    # The basis is orthonormal, so this gives each group's log A a prior sd of PRIOR_SD.
    ridge = loose[:, None] * scale.rank / sample.n / PRIOR_SD**2
    return replace(criterion, ridge=ridge).maximise([np.where(loose[:, None], flat, found[1])])


@dataclass(frozen=True, eq=False)
class LocationScaleFit(RegressionFit):
    """A fitted location-scale model."""

    alpha: Array  # (B, k)
    criterion: _Criterion
    done: Mask

    def A(self, sample: Sample) -> Array:
        """A_i for any units."""
        return np.exp(np.minimum(scale_index(self.criterion.scale, self.alpha, sample), _MAX_LOG))

    def predict(self, sample: Sample) -> NormalPosterior:
        """The posterior under N(x′β, A_i)."""
        return NormalPosterior.under(sample, self.trend(sample), self.A(sample))

    def refit(self, responses: Array) -> Fit:
        """Climb from this fit, under the same penalty."""
        sample = self.sample.with_responses(responses)
        old = self.criterion
        every = [0] * len(responses)
        criterion = replace(old, sample=sample, centre=old.centre[every], ridge=old.ridge[every])
        return type(self)(self.estimator, sample, *criterion.maximise([self.alpha[every]]))

    @property
    def converged(self) -> bool:
        """Whether Newton's method settled."""
        return bool(self.done.all())

    def generator(self) -> Fit:
        """The model has a prior of its own."""
        return self

    def covariance(self) -> Array:
        """(X′V⁻¹X)⁻¹."""
        weights = 1 / (self.A(self.sample) + self.sample.variance)
        return self.sample.units.basis.gram(weights).factor().inverse()[0]

    def scale_coefficients(self) -> Coefficients | None:
        """α, with the inverse of the observed information, by differences of the exact gradient."""
        scale = self.criterion.scale
        steps = 1e-4 * self.sample.n**0.5 * np.eye(scale.rank)
        down, up = (
            self.criterion.evaluate(self.alpha + s, np.zeros(len(s), dtype=int))[1]
            for s in (-steps, steps)
        )
        information = (down - up) / (2 * steps[0, 0])
        return Coefficients(scale.coordinates, self.alpha[0], invert_information(information))

    def likelihood(self) -> Likelihood:
        """The ordinary log-likelihood at the fitted α."""
        value = float(self.predict(self.sample).log_likelihood()[0])
        return Likelihood(
            value, self.beta.shape[1] + self.alpha.shape[1], self.criterion.restricted
        )

    def details(self) -> Details:
        """Say when the maximum was penalised."""
        return Details(notes=(PENALISED,) * bool(self.criterion.ridge.any()))


def invert_information(information: Array) -> Array:
    """The covariance, in which a direction that the likelihood does not fix has a huge variance."""
    curvature, axes = np.linalg.eigh((information + information.T) / 2)
    return axes / np.maximum(curvature, 1e-14 * max(curvature.max(), 1e-6)) @ axes.T
