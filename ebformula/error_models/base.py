"""The error model, and its simplest kind: independent normal errors of a given variance."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from ebformula.error_models.trials import Trials
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.numerics.mixtures import Mixture, normal_quantile
from ebformula.numerics.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """z_i ~ N(θ_i, σ_i²) independently. Other kinds override what is different for them.

    Every array field has one entry for each unit. Methods are given the (B, n) responses and the
    (n,) variances that rules weight by.

    Attributes
    ----------
    predictor : ndarray or None
        A positive measure of each unit's imprecision that carries none of the noise in its z, so
        that a method may predict θ from it. None if there is no such measure.
    checked : bool
        Whether the default method may depart from REML where the data reject Var z = A + σ².
    """

    predictor: Array | None = None
    checked: bool = True
    revises_variances: ClassVar[bool] = False  # whether they differ from those that were given

    @property
    def counts(self) -> "Trials | None":
        """What lies behind z if it is a rate of counts, whose likelihood a method may use."""
        return None

    @property
    def covariance(self) -> Spectrum | None:
        """That of the errors, unless they are independent."""
        return None

    @property
    def sample_size(self) -> Array | None:
        """Each unit's draws, trials or exposure, if that was given."""
        return None

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of θ."""
        return -np.inf, np.inf

    def with_offset(self, offset: Array) -> tuple[Self, Array]:
        """The model with any offset that it takes into itself, and what is left to take from z."""
        return self, offset

    @property
    def of_unknown_origin(self) -> bool:
        """Whether nothing says that the variances are free of noise."""
        return self.predictor is None

    @property
    def level_variance(self) -> float:
        """The variance of the log of an unknown factor that all the variances share."""
        return 0.0

    def describe(self) -> str:
        """How the errors were taken, for the summary."""
        return "taken as exact" if self.of_unknown_origin else "known"

    def explain(self) -> str:
        """The same in a sentence, for a paper."""
        return "The sampling errors were taken as independent and normal, with known variances."

    def calibrate(
        self, z: Array, variance: Array, X: Matrix, basis: Basis | None
    ) -> tuple[Array, "ErrorModel"]:
        """Learn from the fitted units' (n,) z: the variances to weight by, and the model."""
        return variance, self

    def extend(
        self, other: "ErrorModel", z: Array, variance: Array, X: Matrix | None
    ) -> tuple[Array, "ErrorModel"]:
        """The same for other sampled units, with what was learned frozen. They may have no X."""
        return variance, other

    def take(self, rows: slice | Indices) -> Self:
        """The errors of some of the units."""
        values: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        cut: dict[str, Any] = {
            name: x[rows] if isinstance(x, np.ndarray) else x for name, x in values.items()
        }
        return replace(self, **cut)

    def noise(self, variance: Array, draws: Draws) -> Array:
        """(R, n) draws of normal errors."""
        return np.sqrt(variance) * draws.normal()

    def sum_variance(self, variance: Array, weights: Array) -> Array:
        """The (B,) variances of sums of the errors, with (B, n) weights."""
        return np.sum(variance * weights**2, axis=1)

    def simulate(self, mean: Array, A: Array | float, variance: Array, draws: Draws) -> Array:
        """New responses, for θ ~ N(mean, A)."""
        return mean + np.sqrt(A + variance) * draws.normal()

    def truth(self, effects: Array, z: Array, draws: Draws) -> Array:
        """θ, given the (R, n) effects that the prior drew and the responses that followed."""
        return effects

    def update(self, prior: Mixture, z: Array, variance: Array) -> tuple[Mixture, Array]:
        """Bayes' rule: the posteriors, and the log marginal density of each z."""
        return prior.update(z, variance)

    def widening(self, alpha: float) -> float:
        """Student's quantile over the normal one, for the doubt about the variances' level."""
        from scipy.special import stdtrit

        if not self.level_variance:
            return 1.0
        return float(stdtrit(2 / self.level_variance, 1 - alpha / 2) / normal_quantile(alpha))

    def cautious_variance(self, variance: Array) -> Array:
        """The variance against which a reading must stand out, to be taken for a true outlier."""
        return variance

    def direct_variance(self, z: Array, variance: Array) -> Array:
        """An unbiased estimate of Var z, which is the risk of not shrinking."""
        return variance

    def direct_interval(self, z: Array, variance: Array, alpha: float) -> Array:
        """The (2, n) ends of intervals that rest on each unit's own (n,) z alone."""
        return z + np.array([[-1], [1]]) * normal_quantile(alpha) * self.widening(alpha) * np.sqrt(
            variance
        )

    def probe(
        self, z: Array, variance: Array, estimate: Array, weights: Array, delta: float, draws: Draws
    ) -> tuple[Array, Array]:
        """(R, n) steps in z, and stakes: E[stake × any rule's response to the step] is Cov(θ̂, z).

        Here they are δσε and σε/δ. The weights say which units matter most.
        """
        errors = self.noise(variance, draws)
        return delta * errors, errors / delta

    def unbiased_loss(self, z: Array, variance: Array, estimate: Array, gamma: Array) -> Array:
        """(θ̂ − z)² − Var z + 2·Cov(θ̂, z) for each unit, where Stein's lemma gives Cov = γσ²."""
        return (estimate - z) ** 2 + self.direct_variance(z, variance) * (2 * gamma - 1)

    def loss_variance(
        self, z: Array, variance: Array, estimate: Array, gamma: Array, weights: Array
    ) -> float:
        """The variance of Σ weights × `unbiased_loss` about the true loss.

        A unit's share is 2σ⁴(1 − 2b)² + 4σ²b²(θ − m)² (Bellec and Zhang 2021), and
        (θ̂ − z)² − b²σ² estimates b²(θ − m)².
        """
        noise = 2 * np.sum((weights * variance * (2 * gamma - 1)) ** 2)
        bias = (estimate - z) ** 2 - (1 - gamma) ** 2 * variance
        return float(noise + 4 * max(np.sum(weights**2 * variance * bias), 0))
