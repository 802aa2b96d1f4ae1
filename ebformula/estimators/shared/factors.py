"""The Fay-Herriot model with several large fixed factors, by the sparse solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.estimators.fay_herriot_fit import FayHerriotFit
from ebformula.estimators.shared.doubt import estimates
from ebformula.estimators.shared.normal import SharedFit
from ebformula.estimators.variance import MaximumLikelihood
from ebformula.findings import CommonError
from ebformula.numerics.arrays import Array
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.protocol import Estimator
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class FactorsFit(FayHerriotFit):
    """The same model and the same results as with dense columns."""

    rule: MaximumLikelihood
    inner: SharedFit

    @classmethod
    def of(cls, estimator: Estimator, sample: Sample, rule: MaximumLikelihood) -> "FactorsFit":
        """Fit it as a model with no shared term but the rows' own effects."""
        inner = SharedFit.by_likelihood(estimator, sample, rule.restricted)
        fit = cls(estimator, sample, inner.beta, estimates(inner.best), rule, inner)
        return fit if len(sample.z) == 1 else fit.refit(sample.z)

    def refit(self, responses: Array) -> "FactorsFit":
        """One scoring step in A, which is ample with so many rows; β keeps the fitted weights."""
        inner, at = self.inner, self.inner.best.at
        z = responses - self.basis_for(self.sample).times(inner.origin)
        smooth = at.solution.smooth(z)
        squares = ((at.solution.weights * (z - smooth.signal)) ** 2).sum(axis=1)
        score = inner.best.gradient[0] + (squares - at.residuals @ at.residuals) / 2
        A = np.maximum(inner.best.parameters + score / at.information[0, 0], 0)
        beta = inner.origin + at.solution.coefficients(smooth)
        return replace(self, sample=self.sample.with_responses(responses), beta=beta, A=A)

    @property
    def converged(self) -> bool:
        """Whether the climb settled."""
        return self.inner.converged

    def basis_for(self, sample: Sample) -> Basis:
        """In the sparse solver's coordinates."""
        return self.inner.basis_for(sample)

    def covariance(self) -> Array:
        """(X′V⁻¹X)⁻¹."""
        return self.inner.covariance()

    def project(self, values: Array) -> Array:
        """P times each vector."""
        return self.inner.project(values)

    def common_errors(self, rows: Sequence[Sample | None], draws: Draws) -> list[CommonError]:
        """The error in Xβ."""
        return self.inner.common_errors(rows, draws)

    def prior_mean_variance(self, rows: Sample | None) -> Array:
        """From the selected inverse, without the whole covariance."""
        extension = self.inner.extension(rows)[0]
        return extension.solution.signal_variance[None, extension.places[0]]

    @cached_property
    def _asymptotics(self) -> tuple[float, float]:
        solution = self.inner.solution
        squares = solution.weights**2
        bias = 0.0 if self.rule.restricted else -squares @ solution.signal_variance / squares.sum()
        return 2 / squares.sum(), bias

    def prior_variance_se(self) -> float:
        """From the average information."""
        return self.inner.components(0.05)["A"].se

    def prior_variance_interval(self, alpha: float) -> tuple[float, float]:
        """As for a balanced design."""
        return self.inner.components(alpha)["A"][2:]
