"""Other rows, added to a solved model with weights of zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ebformula.numerics.arrays import Array, Indices
from ebformula.numerics.basis import Basis
from ebformula.sample import Sample, Units
from ebformula.shared.equations import Solution


def design_for(fitted: Units, other: Units) -> Basis:
    """Other units' covariates, in the coordinates of the sparse solver."""
    return fitted.design if other.X is fitted.X else Basis.of(other.X, fitted.design.coordinates)


@dataclass(eq=False)
class Extension:
    """A solution over the fitted rows and then others, and where each set of rows is in it."""

    solution: Solution
    places: list[Indices]
    stencil: Array | None = None  # set when an MSE is first wanted

    @classmethod
    def of(cls, solution: Solution, fitted: Sample, rows: Sequence[Sample | None]) -> "Extension":
        """None stands for the fitted rows."""
        others, units = [each.units for each in rows if each is not None], fitted.units
        if others:
            terms = [
                x.joined([each.shared[k] for each in others]) for k, x in enumerate(units.shared)
            ]
            basis = units.design.joined([design_for(units, each) for each in others])
            unweighted = np.full(basis.dense.shape[1] - fitted.n, np.inf)
            equations = solution.equations.extended(terms, basis)
            solution = equations.solve(
                solution.parameters, np.append(solution.variance, unweighted)
            )
        places: list[Indices] = []
        start = fitted.n
        for each in rows:
            places.append(np.arange(fitted.n) if each is None else start + np.arange(each.n))
            start += 0 if each is None else each.n
        return cls(solution, places)

    def padded(self, z: Array) -> Array:
        """(B, n) fitted responses, with zeros for the other rows."""
        return np.pad(z, ((0, 0), (0, self.solution.equations.n - z.shape[1])))


def twins(fitted: Sample, rows: Sample, places: Indices, trend: Array) -> Indices:
    """The places, with each row that repeats a fitted one's reading and labels moved to that row's.

    It must not be counted twice. Among several such rows, one with the same `trend` is preferred.
    """
    if not len(repeats := np.flatnonzero(np.isin(rows.z[0], fitted.z[0]))):
        return places

    def keys(sample: Sample, own: Array) -> Array:
        parts = [x for term in sample.units.shared for x in (term.labels, term.values)]
        size = sample.errors.counts.size if sample.errors.counts else sample.variance
        return np.column_stack([sample.z[0], *parts, np.float32(np.log(size)), np.float32(own)])

    both = np.vstack([keys(fitted, trend[: fitted.n]), keys(rows, trend[places])[repeats]])
    places = places.copy()
    for columns in (both[:, :-1], both):
        _, first, kind = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        found = first[kind.ravel()[fitted.n :]]
        places[repeats[found < fitted.n]] = found[found < fitted.n]
    return places
