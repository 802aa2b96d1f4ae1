"""The likelihood of the parameters, its exact gradient, and how the estimates respond to them.

V is the covariance of z, V_a its derivative in parameter a, and P = V⁻¹ − V⁻¹X(X′V⁻¹X)⁻¹X′V⁻¹.
Each term's Λ and Q are differentiated by a complex step, which has no rounding error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ebformula.numerics.arrays import Array
from ebformula.shared.equations import Smooth, Solution

_STEP = 1e-30


def complex_slopes(function: Callable[[Array], Array], point: Array) -> Array:
    """The derivatives of an analytic function along each axis, stacked."""
    return np.array(
        [function(point + 1j * _STEP * axis).imag / _STEP for axis in np.eye(len(point))]
    )


@dataclass(frozen=True, eq=False)
class Derivatives:
    """About one solution, for one (n,) response."""

    solution: Solution
    z: Array

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_inverses"}

    @cached_property
    def smooth(self) -> Smooth:
        """The predictions."""
        return self.solution.smooth(self.z[None])

    @cached_property
    def residuals(self) -> Array:
        """Pz."""
        return self.solution.weights * (self.z - self.smooth.signal[0])

    @cached_property
    def _slopes(self) -> list[tuple[Array, Array, Array]]:
        """For each term: Λ, and the derivatives of Λ and of Q's entries."""
        equations, found = self.solution.equations, []
        for term, share in zip(equations.shared, equations.shares, strict=False):
            own = self.solution.parameters[share]
            slopes = complex_slopes(term.loading, own), complex_slopes(term.entries, own)
            found.append((term.loading(own), *slopes))
        return found

    @cached_property
    def _inverses(self) -> list[tuple[complex, Callable[[Array], Array]]]:
        """Each term's log|Q| and Q⁻¹, stepped in its last parameter: the only one that Q has."""
        equations, found = self.solution.equations, []
        for term, share in zip(equations.shared, equations.shares, strict=False):
            stepped = self.solution.parameters[share].astype(complex)
            stepped[-1] += 1j * _STEP
            found.append(term.invert(stepped))
        return found

    def _gathered(self, vectors: Array, k: int) -> Array:
        """Z′y for term k and (R, n) vectors: (R, size, d)."""
        equations = self.solution.equations
        term, values = equations.terms[k], equations.values[k]
        sums = [[np.bincount(term.nodes, y * x, term.size) for x in values.T] for y in vectors]
        return np.swapaxes(sums, 1, 2)

    def times(self, vector: Array, unknowns: Array) -> Array:
        """The (k, n) vectors V_a·y, for a y = Pt whose smooth has these (1, N) unknowns."""
        equations, found = self.solution.equations, []
        for k, (loading, of_loading, of_entries) in enumerate(self._slopes):
            term, v = equations.terms[k], equations.effects(unknowns, k)[0]
            gathered, solve = self._gathered(vector[None], k)[0], self._inverses[k][1]
            for slope, entries in zip(of_loading, of_entries, strict=True):
                if entries.any():
                    change = -solve(term.symmetric(entries) @ v) @ loading.T
                elif len(loading) == 1:
                    change = 2 * v * slope
                else:
                    change = v @ slope.T + solve(gathered @ slope) @ loading.T
                found.append((change[term.nodes] * equations.values[k]).sum(axis=1))
        return np.array(found + [vector] * equations.row_effect)

    @cached_property
    def variates(self) -> Array:
        """V_a·Pz."""
        return self.times(self.residuals, self.smooth.unknowns)

    @cached_property
    def responses(self) -> Array:
        """P·V_a·Pz. It is the slope of the score in z; times σ², it is that of θ̂ in parameter a."""
        return self.solution.project(self.variates)

    @cached_property
    def information(self) -> Array:
        """The average of the observed and expected information (Gilmour and others 1995)."""
        product = self.variates @ self.responses.T / 2
        return (product + product.T) / 2

    @cached_property
    def _random(self) -> Solution:
        """The solution without any sparse fixed columns."""
        solution, equations = self.solution, self.solution.equations.without_fixed
        return (
            solution
            if equations is solution.equations
            else equations.solve(solution.parameters, solution.variance)
        )

    def log_likelihood(self, restricted: bool) -> float:
        """ℓ with all its constants; if `restricted`, less ½ log|X′V⁻¹X|."""
        solution, smooth = self.solution, self.smooth
        squares = (
            self.residuals @ (self.z - smooth.signal[0]) + solution.penalty(smooth.unknowns)[0, 0]
        )
        logdet = np.log((solution if restricted else self._random).factors.pivots).sum()
        logdet -= np.log(solution.weights / (2 * np.pi)).sum()
        widths = [values.shape[1] for values in solution.equations.values]
        logdet -= sum(d * own.real for d, (own, _) in zip(widths, self._inverses, strict=False))
        logdet += solution.equations.fixed_logdet
        logdet -= 2 * restricted * np.log(solution.whitener.diagonal()).sum()
        return float(-(squares + logdet) / 2)

    def score(self, restricted: bool) -> Array:
        """The gradient of that: ½ z′P·V_a·Pz − ½ tr(V⁻¹V_a), or with P in the trace."""
        solution, quadratic = self.solution, self.variates @ self.residuals
        if not restricted:
            return (quadratic - self._traces(self._random)) / 2
        # tr(V⁻¹V_a) − tr(P·V_a) is a sum of the same quadratic form over the dense columns.
        vectors = solution.whitener @ solution.leftover * solution.weights
        unknowns, extra = solution.whitener @ solution.carried, []
        for k, (_, of_loading, of_entries) in enumerate(self._slopes if len(vectors) else []):
            term, v = solution.equations.terms[k], solution.equations.effects(unknowns, k)
            products = np.einsum("rsa,rsb->ab", self._gathered(vectors, k), v)
            first, second = term.pairs
            paired = (v[:, first] * v[:, second]).sum(axis=(0, 2)) * (2 - (first == second))
            extra += list(2 * (of_loading * products).sum(axis=(1, 2)) - of_entries @ paired)
        if len(vectors):
            quadratic = quadratic + np.array(
                extra + [np.sum(vectors**2)] * solution.equations.row_effect
            )
        return (quadratic - self._traces(solution)) / 2

    def _traces(self, solution: Solution) -> Array:
        """The derivatives of log|C| − log|Q| − Σ log w."""
        equations, weights, traces = solution.equations, solution.weights, []
        for k, (loading, of_loading, of_entries) in enumerate(self._slopes):
            products = (
                solution.row_products[equations.columns[k]] * weights @ equations.values[k]
            ).T
            inverse = solution.factors.inverse[equations.term_slots[k]].reshape(-1, len(loading))
            paired = inverse.sum(axis=1) * (2 - np.equal(*equations.terms[k].pairs))
            own = 2 * (of_loading * products).sum(axis=(1, 2)) + of_entries @ paired
            own[-1] -= len(loading) * self._inverses[k][0].imag / _STEP
            traces += list(own)
        return np.array(
            traces + [weights @ (1 - weights * solution.given_beta)] * equations.row_effect
        )
