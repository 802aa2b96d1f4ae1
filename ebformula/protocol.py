"""The two classes that a method implements. All else is written against them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.findings import (
    Coefficients,
    CommonError,
    Component,
    Details,
    Equation,
    Likelihood,
    StatedPrior,
)
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.posteriors.base import Posterior
from ebformula.sample import Sample

# Turns a column name or a value for each input row into integer codes for the fitted units.
Labeller = Callable[[Any, str], Indices]


class Estimator(ABC):
    """A method's settings, which fitting never changes. Subclass it to add a method."""

    @abstractmethod
    def fit(self, sample: Sample) -> "Fit":
        """Tune the rule to each row of `sample.z`, independently of the other rows."""

    @property
    def name(self) -> str:
        """The label in summaries and comparisons."""
        return type(self).__name__

    @property
    def description(self) -> str:
        """What follows "the estimates were made by" in a paper."""
        return f"the rule {self.name}"

    @property
    def uses_scale(self) -> bool:
        """Whether the method reads `sample.units.W`. If not, a model with `scale=` refuses it."""
        return False

    @property
    def takes_counts(self) -> bool:
        """Whether the method reads `sample.errors.counts`. If not, it is given working rates."""
        return False

    def takes_shared(self, counts: bool) -> bool:
        """Whether the method heeds shared terms and correlated errors. If not, they are refused."""
        return False

    def bind(self, labeller: Labeller) -> "Estimator":
        """Resolve settings that refer to the input's rows, such as fold labels."""
        return self


@dataclass(frozen=True, eq=False)
class Fit(ABC):
    """A tuned rule. Only `predict` is required: every other member has a sound default.

    Members that describe the fit, from `sure` on, are asked only of fits with B = 1.
    """

    estimator: Estimator
    sample: Sample

    @abstractmethod
    def predict(self, sample: Sample) -> Posterior:
        """Shrink sampled units with the tuning held fixed."""

    def posterior(self) -> Posterior:
        """The estimates of the units that were fitted."""
        return self.predict(self.sample)

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """The estimates of units that have no z: by default, their prior means."""
        typical = float(self.sample.variance.mean())
        return self.predict(sample.with_variance(typical)).unobserved(sample)

    def at(self, rows: Sample | None) -> Posterior:
        """The estimates of any rows; None stands for the fitted ones."""
        if rows is None:
            return self.posterior()
        return self.predict(rows) if rows.observed else self.predict_unsampled(rows)

    def refit(self, responses: Array) -> "Fit":
        """Tune again to a batch of responses, as the risk's probes do."""
        return self.estimator.fit(self.sample.with_responses(responses))

    def resample(self, responses: Array) -> "Fit":
        """The same for responses that the bootstrap drew from the generator."""
        return self.refit(responses)

    @property
    def jumps(self) -> bool:
        """Whether a small change in z can make the tuning jump, which risk estimates allow for."""
        return True

    @property
    def refit_cost(self) -> float:
        """A refit's cost, where it is well above least squares'. Fewer are then run by default."""
        return 1.0

    @property
    def converged(self) -> bool:
        """Whether any iteration met its tolerance."""
        return True

    def sure(self) -> float:
        """Stein's estimate of the risk, with the tuning held fixed."""
        return float(self.posterior().sure()[0])

    def mse(self, rows: Sample | None) -> Array | None:
        """A formula for each unit's MSE that counts the tuning. Without one, it is bootstrapped."""
        return None

    @property
    def mse_source(self) -> str:
        """What the summary calls the formula in `mse`."""
        return "a second-order formula"

    def generator(self) -> "Fit | None":
        """The fit whose prior the bootstrap draws from; by default, REML's."""
        return None

    def normal_model(self) -> "Fit | None":
        """For a generator: the fit with a normal prior that it is, or is built on."""
        return self if self.posterior().normal is not None else None

    @property
    def rival(self) -> "Fit | None":
        """For a flexible prior: the normal model that it is judged against."""
        return None

    @property
    def is_regression(self) -> bool:
        """Whether the prior mean has coefficients."""
        return self.coefficients() is not None

    def stated_prior(self, rows: Sample | None) -> StatedPrior | None:
        """The prior to report, where the posterior's own m and A are only a device."""
        return None

    def project(self, values: Array) -> Array | None:
        """For a normal model with its own solver: P times each of (k, n) vectors."""
        return None

    def common_errors(self, rows: Sequence[Sample | None], draws: Draws) -> list[CommonError]:
        """For a normal model: the error that these sets of rows have in common, drawn jointly."""
        if (coefficients := self.coefficients()) is None:
            return [CommonError(np.zeros((1, 1)), np.zeros(1))] * len(rows)
        sizes, axes = np.linalg.eigh(coefficients.covariance)
        errors, found = draws.free(len(sizes)) * np.sqrt(np.maximum(sizes, 0)) @ axes.T, []
        for each in rows:
            normal, basis = self.at(each).normal, self.basis_for(each or self.sample)
            assert normal is not None
            variance = np.maximum(self._fitted_variance(coefficients, each), 1e-300)
            # For counts this is on the scale of the rates, as the posterior is, and x′β is not.
            moved = self.prior_mean_variance(each)
            own = (1 - normal.gamma) ** 2 * (variance if moved is None else moved)
            share = own / np.maximum(own + normal.variance, 1e-300)
            found.append(CommonError(basis.times(errors) / np.sqrt(variance), share))
        return found

    def draw_effects(self, rows: Sequence[Sample | None], draws: list[Draws]) -> list[Array]:
        """With shared terms: joint draws from the prior, for each set of rows."""
        raise NotImplementedError

    def components(self, alpha: float) -> Mapping[str, Component]:
        """The variances and correlations of a model with shared terms."""
        return {}

    def term_effects(self) -> list[tuple[Array, Array]]:
        """For each shared term, its (nodes, d) fitted effects and their standard errors."""
        return []

    def linearised(self) -> "Fit":
        """For a normal model: itself or, for counts, REML on the working rates about it."""
        return self

    def standardised_residuals(self) -> Array | None:
        """For a normal model: (n,) residuals, where (z − m)/sd would be far from normal."""
        return None

    def robust_interval(self, rows: Sample | None, alpha: float) -> Array | None:
        """For a normal model: (2, n) intervals, where those for normal errors would not hold."""
        return None

    @property
    def supported(self) -> bool:
        """Whether the data support the shape of any fitted prior, so that decisions may use it."""
        return True

    def null_chance(self, rows: Sample | None) -> Array | float:
        """For decisions: a chance that θ is exactly its offset, beyond any in the posterior."""
        return 0.0

    def variance_correction(self, rows: Sample | None) -> Array | float:
        """For a generator: what to add to its posterior variances to remove their bias."""
        return 0.0

    def coefficients(self) -> Coefficients | None:
        """The coefficients of a linear prior mean."""
        return None

    def equation(self) -> Equation | None:
        """What they solve, for robust standard errors, if each row has a term of its own."""
        return None

    def scale_coefficients(self) -> Coefficients | None:
        """The coefficients of the covariates in `scale`."""
        return None

    def prior_mean_variance(self, rows: Sample | None) -> Array | None:
        """The sampling variance of each unit's prior mean."""
        coefficients = self.coefficients()
        return None if coefficients is None else self._fitted_variance(coefficients, rows)

    def basis_for(self, sample: Sample) -> Basis:
        """Any units' covariates, in the coordinates of the coefficients."""
        return self.sample.units.basis_for(sample.units)

    def _fitted_variance(self, coefficients: Coefficients, rows: Sample | None) -> Array:
        basis = self.basis_for(rows or self.sample)
        return np.maximum(basis.quadratic(coefficients.covariance[None]), 0)

    def prior_variance_se(self) -> float | None:
        """The standard error of A."""
        return None

    def prior_variance_interval(self, alpha: float) -> tuple[float, float] | None:
        """An interval for A."""
        return None

    def likelihood(self) -> Likelihood | None:
        """The likelihood, for a method that has one."""
        return None

    def details(self) -> Details:
        """Tables and notes for the summary."""
        return Details()

    def gamma_curve(self, variance: Array) -> Array:
        """γ at each σ², averaged over units like the fitted ones where more than σ² affects it."""
        typical = self.sample.order[:: -(-self.sample.n // 100)]
        rows = self.sample.take(np.tile(typical, len(variance)))
        gamma = self.predict(rows.with_variance(np.repeat(variance, len(typical)))).gamma
        return np.broadcast_to(gamma, (1, rows.n)).reshape(len(variance), -1).mean(axis=1)
