"""Shared terms or correlated errors, with normal readings.

The posterior is reported as θ̂ = m + γ(z − m), where m and A are the mean and variance of θ given
every z but the row's own. So all that is written for independent units carries over.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.linear import RegressionFit
from ebformula.estimators.separately import Separately
from ebformula.estimators.shared.doubt import Doubt, estimates, mse_correction
from ebformula.estimators.shared.rows import Extension, design_for, twins
from ebformula.findings import CommonError, Component, Likelihood, StatedPrior
from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.numerics.sparse_ldl import draw_with_precision, symmetric_lu
from ebformula.posteriors.base import NormalPosterior, RidgePosterior
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample, Units
from ebformula.shared import criteria
from ebformula.shared.correlated import CorrelatedEquations, ErrorTerm
from ebformula.shared.derivatives import Derivatives
from ebformula.shared.equations import Equations, Solution
from ebformula.shared.search import Space

_MOST_CELLS = 40_000_000
_KEPT = 3  # extensions to other rows, each of which holds a factorisation


def first_point(
    sample: Sample, restricted: bool, total: float | None = None
) -> tuple[criteria.Criterion, Array, list[Array]]:
    """The likelihood at the usual start, the rough β that z is centred on, and other starts."""
    units = sample.units
    weights = 1 / (1 + units.variance / np.median(units.variance))
    origin = units.design.solve(sample.z[:1], weights[None])
    z, typical = (sample.z[:1] - units.design.times(origin))[0], np.median(units.variance)
    if total is None:
        squares = np.median(z**2) / 0.455 * sample.n / (sample.n - units.design.rank)
        total = max(squares - typical, typical / 5)
    if units.design.dense.size > _MOST_CELLS:
        raise InputError(
            f"The design has {sample.n:,} rows and {len(units.design.dense):,} columns outside its "
            f"large factors. With shared terms or cov(V), memory sets a limit of {_MOST_CELLS:,} "
            "for their product. Drop terms, or write a factor as (1|factor)."
        )
    V = units.errors.covariance
    errors = None if V is None else ErrorTerm.of(V)
    kind = CorrelatedEquations if errors else Equations
    equations = kind(units.shared, units.row_effect, units.design, errors)
    # A reading that is all but exact would leave its residual to rounding.
    variance = np.maximum(errors.independent if errors else units.variance, 1e-10 * total)
    space = Space.of(equations, np.maximum(units.variance, variance))
    start, *others = criteria.starting_points(equations, total)
    at = Derivatives(equations.solve(space.held(start), variance), z)
    return criteria.Likelihood(at, space, restricted), origin, others


@dataclass(frozen=True, eq=False)
class SharedFit(RegressionFit):
    """The parameters at their best, for the first of the responses.

    Other responses, as the risk's probes bring, move the parameters to first order.
    """

    best: criteria.Criterion
    origin: Array  # (1, p) the coefficients that the criterion's z is centred on
    done: bool
    source: Sample  # the rows as they were read, by which a repeated one is known
    restricted: bool | None  # None if SURE chose the parameters
    extensions: dict[Units | None, Extension] = field(default_factory=dict)

    @classmethod
    def by_likelihood(cls, estimator: Estimator, sample: Sample, restricted: bool) -> "SharedFit":
        """REML or ML."""
        first, origin, others = first_point(sample, restricted)
        return cls.at_best(estimator, sample, origin, *criteria.best_of(first, others), restricted)

    @classmethod
    def at_best(
        cls,
        estimator: Estimator,
        sample: Sample,
        origin: Array,
        best: criteria.Criterion,
        done: bool,
        restricted: bool | None,
    ) -> "SharedFit":
        """The fit at a point that a search has found."""
        beta = origin + best.at.solution.coefficients(best.at.smooth)
        return cls(estimator, sample, beta, best, origin, done, sample, restricted)

    def by_sure(self, estimator: Estimator) -> "SharedFit":
        """Tune the same parameters by SURE, starting from these."""
        stakes, space = self.sample.units.weigh(self.sample.variance), self.best.space
        total = self.best.parameters[space.is_variance].sum()
        # SURE may fall for ever as a variance grows, towards a fixed effect.
        space = space.capped(1e3 * (total + np.median(self.sample.variance)))
        first = criteria.Sure(self.best.at, space, stakes / stakes.mean())
        best, done = criteria.best_of(
            first, criteria.starting_points(self.solution.equations, total)
        )
        return self.at_best(estimator, self.sample, self.origin, best, done, None)

    def _for(self, z: Array, restricted: bool | None) -> "SharedFit":
        """A full fit to an (n,) response, starting from these parameters."""
        at = Derivatives(self.solution, z - self.basis_for(self.sample).times(self.origin)[0])
        first = replace(self.best, at=at)
        if restricted is not None:
            first = criteria.Likelihood(at, first.space, restricted)
        sample = self.sample.with_responses(z[None])
        return self.at_best(
            self.estimator, sample, self.origin, *criteria.best_of(first, []), restricted
        )

    def resample(self, responses: Array) -> Fit:
        """A full fit to each response."""
        fits = [self._for(z, self.restricted) for z in responses]
        return Separately(self.estimator, self.sample.with_responses(responses), fits)

    def refit(self, responses: Array) -> "SharedFit":
        """For responses near the fitted one."""
        return replace(self, sample=self.sample.with_responses(responses))

    @property
    def solution(self) -> Solution:
        """The equations at the best parameters."""
        return self.best.at.solution

    def basis_for(self, sample: Sample) -> Basis:
        """In the sparse solver's coordinates."""
        return design_for(self.sample.units, sample.units)

    def extension(self, rows: Sample | None) -> tuple[Extension, Indices]:
        """The solution that holds these rows, and their places in it."""
        key = None if rows is None else rows.units
        if (found := self.extensions.get(key)) is None:
            if len(self.extensions) >= _KEPT:
                self.extensions.clear()
            found = self.extensions[key] = Extension.of(self.solution, self.source, [rows])
        if rows is None or not rows.observed:
            return found, found.places[0]
        trend = found.solution.equations.basis.times(self.beta[:1])[0]
        return found, twins(self.source, rows, found.places[0], trend)

    def priors(self, rows: Sample | None, known_beta: bool = False) -> tuple[Array, Array]:
        """The (B, n) m and (1, n) A of any rows."""
        extension, places = self.extension(rows)
        centred = self.sample.z - self.basis_for(self.sample).times(self.origin)
        solution, z = extension.solution, extension.padded(centred)
        smooth = solution.smooth(z)
        mean = solution.cavity_mean(z, smooth, known_beta)[:, places]
        A = solution.cavity_variance(known_beta)[None, places]
        if rows is None:
            if (steps := centred - self.best.at.z).any():
                moved = solution.errors_times(self.best.at.responses) * (1 + A / solution.sampling)
                mean += steps @ self.best.influence.T @ moved
            return mean + (self.sample.z - centred), A
        # A repeated row may still bring other covariates.
        basis, beta = self.basis_for(rows), solution.coefficients(smooth)
        twin = solution.equations.basis.take(places).times(beta)
        return mean - twin + basis.times(beta + self.origin), A

    def stated_prior(self, rows: Sample | None) -> StatedPrior | None:
        """Xβ and A, if only the errors are correlated."""
        if self.sample.units.shared:
            return None
        return StatedPrior(self.trend(rows or self.sample), estimates(self.best)[None])

    def prior_variance_se(self) -> float | None:
        """Of that A, from the average information."""
        alone = not self.sample.units.shared and self.restricted is not None
        return self.components(0.05)["A"].se if alone else None

    def prior_variance_interval(self, alpha: float) -> tuple[float, float] | None:
        """As for a balanced design."""
        return None if self.prior_variance_se() is None else self.components(alpha)["A"][2:]

    def at(self, rows: Sample | None) -> RidgePosterior:
        """A row without data has γ = 0, and borrows all from its group, neighbours and past."""
        if rows is None:
            return self._fitted
        return self._kind.under(rows, *self.priors(rows))

    @cached_property
    def _fitted(self) -> RidgePosterior:
        return self._kind.under(self.sample, *self.priors(None))

    @property
    def _kind(self) -> type[RidgePosterior]:
        return RidgePosterior if self.restricted is None else NormalPosterior

    def posterior(self) -> RidgePosterior:
        """That of the fitted rows."""
        return self.at(None)

    def predict(self, sample: Sample) -> RidgePosterior:
        """That of other rows. They do not inform one another."""
        return self.at(sample)

    def predict_unsampled(self, sample: Sample) -> RidgePosterior:
        """The same."""
        return self.at(sample)

    @property
    def converged(self) -> bool:
        """Whether the climb settled."""
        return self.done

    def generator(self) -> "SharedFit":
        """REML's fit."""
        return self if self.restricted else self._reml

    @cached_property
    def _reml(self) -> "SharedFit":
        return replace(self._for(self.sample.z[0], restricted=True), source=self.source)

    @cached_property
    def doubt(self) -> Doubt:
        """The uncertainty of the parameters."""
        return Doubt(self.best)

    def stencil(self, rows: Sample | None) -> Array:
        """These rows' A at parameters about the best."""
        extension, places = self.extension(rows)
        if extension.stencil is None:
            extension.stencil = self.doubt.stencil(extension.solution)
        return extension.stencil[:, places]

    def mse(self, rows: Sample | None) -> Array | None:
        """REML's g1 + g2 + 2·g3 − g4."""
        if not self.restricted:
            return None
        variance = (rows or self.sample).variance
        posterior = 1 / (1 / self.priors(rows)[1] + 1 / variance)
        return posterior + mse_correction(self.stencil(rows), variance)

    def prior_mean_variance(self, rows: Sample | None) -> None:
        """Each row's A already counts it."""

    def covariance(self) -> Array:
        """(X′V⁻¹X)⁻¹, under REML's V unless a likelihood chose another."""
        return (self._reml if self.restricted is None else self).solution.covariance()

    def project(self, values: Array) -> Array:
        """P times each vector."""
        return self.solution.project(values)

    def gamma_curve(self, variance: Array) -> Array:
        """The mean of A/(A + σ²) over the rows."""
        A = self._fitted.A[0, self.sample.order[:: -(-self.sample.n // 500)]]
        return np.mean(A / (A + variance[:, None]), axis=1)

    def likelihood(self) -> Likelihood | None:
        """The ordinary log-likelihood at the fitted parameters."""
        if self.restricted is None:
            return None
        count = self.beta.shape[1] + len(self.best.parameters)
        return Likelihood(self.best.at.log_likelihood(restricted=False), count, self.restricted)

    def components(self, alpha: float) -> Mapping[str, Component]:
        """With their uncertainty, if a likelihood chose them."""
        if self.restricted is not None:
            return self.doubt.components(alpha)
        pairs = zip(self.solution.equations.parameters, estimates(self.best), strict=True)
        return {parameter.name: Component(value) for parameter, value in pairs}

    def term_effects(self) -> list[tuple[Array, Array]]:
        """Their errors count that of β, and not that of the parameters."""
        equations, found = self.solution.equations, []
        for k, (term, share) in enumerate(zip(equations.shared, equations.shares, strict=False)):
            loading = term.loading(self.best.parameters[share])
            covariances = self.solution.effect_covariances(k)
            variances = np.einsum("ab,sbc,ac->sa", loading, covariances, loading)
            found.append(
                (
                    equations.effects(self.best.at.smooth.unknowns, k)[0] @ loading.T,
                    np.sqrt(variances),
                )
            )
        return found

    def _joint(self, rows: Sequence[Sample | None]) -> tuple[Solution, list[Indices]]:
        others = [each for each in rows if each is not None]
        if len(others) > 1:
            extension = Extension.of(self.solution, self.source, rows)
            return extension.solution, extension.places
        extension, places = self.extension(others[0] if others else None)
        return extension.solution, [
            np.arange(self.sample.n) if each is None else places for each in rows
        ]

    def common_errors(
        self, rows: Sequence[Sample | None], draws: Draws, variances: Sequence[Array] | None = None
    ) -> list[CommonError]:
        """The error in Xβ and in every term's effects. The rows' own `variances` may be given."""
        (solution, places), found = self._joint(rows), []
        errors = solution.draw_errors(
            draws.free(solution.equations.pattern.size + len(solution.whitener))
        )
        common = np.maximum(solution.common_variance, 1e-300)
        for own, variance in zip(
            places, variances or [(each or self.sample).variance for each in rows], strict=True
        ):
            # A new row's own z narrows its whole prior; a fitted row's is already in the signal.
            total = solution.posterior_variance()[own]
            kept = np.where(own < self.sample.n, 1, 1 / (1 + total / variance))
            share = kept * common[own] / np.maximum(total, 1e-300)
            found.append(CommonError(errors[:, own] / np.sqrt(common[own]), share))
        return found

    def draw_effects(self, rows: Sequence[Sample | None], draws: list[Draws]) -> list[Array]:
        """Xβ, each term's effects, and any of the rows' own."""
        solution, places = self._joint(rows)
        equations = solution.equations
        unknowns = np.zeros((len(draws[0].streams), equations.pattern.size))
        for k, Q in enumerate(solution.precisions[: len(equations.shared)]):
            lu, (size, d) = symmetric_lu(Q), equations.effects(unknowns, k).shape[1:]
            columns = [draw_with_precision(lu, draws[0].free(size)) for _ in range(d)]
            unknowns[:, equations.starts[k] : equations.starts[k + 1]] = np.stack(
                columns, axis=2
            ).reshape(len(unknowns), -1)
        signal = equations.basis.times(self.beta) + solution.spread(unknowns)
        return [
            signal[:, own] + solution.A**0.5 * each.normal()
            for own, each in zip(places, draws, strict=True)
        ]
