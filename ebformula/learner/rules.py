"""Propose rules: products of steps and hinges, grown one condition at a time as in a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ebformula.learner.arrays import TINY, largest
from ebformula.learner.covariates import CovariateViews
from ebformula.learner.term_posterior import Candidate, TermPosterior
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_BINS = 32
_DEEPEST = 5
_PARENTS = 24
_HINGES = [(k / 8, 1.0) for k in range(7)] + [(k / 8, 0.0) for k in range(2, 9)]
_PLAUSIBLE = 5.0  # The χ² that makes a candidate.
_EXACT_SEARCHES = 6  # Pairs of a parent and a column whose best condition is found exactly.
_RULE_COST, _STEP_COST, _HINGE_COST = 1.5, 2.0, 2.5  # Minus log prior probabilities.
_LEAST_HEIGHT = 0.3


@dataclass(frozen=True, order=True)
class Ramp:
    """A function of one column that goes from 0 at `start` to 1 at `stop`, and is flat beyond.

    A narrow ramp is a step whose place is uncertain; one that reaches an end is a hinge.
    """

    column: int
    start: float
    stop: float

    def __call__(self, x: CovariateViews) -> Array:
        return np.clip((x.warped[self.column] - self.start) / (self.stop - self.start), 0, 1)

    @property
    def is_hinge(self) -> bool:
        """Whether the ramp runs from a knot to an end of the column's range."""
        return (self.start, self.stop) in _HINGES

    def complement(self) -> "Ramp":
        """Return one minus this ramp."""
        return replace(self, start=self.stop, stop=self.start)


@dataclass(frozen=True)
class Rule:
    """A product of ramps."""

    ramps: tuple[Ramp, ...] = ()

    @property
    def support(self) -> frozenset[int]:
        return frozenset(ramp.column for ramp in self.ramps)

    @property
    def cost(self) -> float:
        """Minus the log prior probability of the conditions, given their columns."""
        return _RULE_COST + sum(_HINGE_COST if ramp.is_hinge else _STEP_COST for ramp in self.ramps)

    def basis(self, x: CovariateViews) -> Array:
        product = np.ones((1, x.warped.shape[1]))
        for ramp in self.ramps:
            product *= ramp(x)
        return product

    def times(self, ramp: Ramp) -> "Rule":
        """Add a condition."""
        return Rule(tuple(sorted((*self.ramps, ramp))))

    def without(self, ramp: Ramp) -> "Rule":
        """Drop a condition."""
        return Rule(tuple(other for other in self.ramps if other != ramp))


class RuleProposer:
    """Propose new rules, and better conditions for those in the model."""

    def __init__(self, sample: WeightedSample, columns: list[int]) -> None:
        self._sample, self._columns = sample, columns
        u = sample.x.warped[columns]
        self._order = np.argsort(sample.x.warped, axis=1, kind="stable")
        self._sorted = np.take_along_axis(sample.x.warped, self._order, axis=1)
        self._cells = np.minimum(u * _BINS, _BINS - 1).astype(np.intp)
        self._cells += _BINS * np.arange(len(columns))[:, None]
        centres = (np.arange(_BINS) + 0.5) / _BINS
        steps = [centres > edge / _BINS for edge in range(1, _BINS)]
        hinges = [np.clip((centres - start) / (stop - start), 0, 1) for start, stop in _HINGES]
        self._shapes = np.array(steps + hinges).T

    def propose(self, posterior: TermPosterior) -> list[Candidate]:
        """List the rules worth scoring."""
        scale = np.sqrt(posterior.noise)
        residuals = posterior.residuals / scale
        present = [(c, c.term) for c in posterior.active if isinstance(c.term, Rule)]
        rules = list(self._children(self._parents([rule for _, rule in present]), residuals))
        for candidate, rule in present:
            rules += self._refinements(rule, posterior.partial_residuals(candidate) / scale)
        if not present:
            rules += self._seeds(rules, residuals)
        return [
            Candidate.of(rule, self._sample, rule.cost, tuned=len(rule.ramps))
            for rule in dict.fromkeys(rules)
            # A rule that is barely reached here would need a huge coefficient, and new rows
            # that do reach it would get wild predictions.
            if rule.ramps and rule.basis(self._sample.x).max() >= _LEAST_HEIGHT
        ]

    def _parents(self, rules: list[Rule]) -> list[Rule]:
        parents = [Rule(), *rules]
        for rule in rules:
            parents += [rule.without(ramp).times(ramp.complement()) for ramp in rule.ramps]
        for rule in rules:
            parents += [rule.without(ramp) for ramp in rule.ramps]
        return [rule for rule in dict.fromkeys(parents) if len(rule.ramps) < _DEEPEST][:_PARENTS]

    def _seeds(self, rules: list[Rule], residuals: Array) -> list[Rule]:
        """Look one condition further ahead, for interactions that have weak main effects."""
        cuts = [(j, 0.5, TINY) for j in self._columns[:10]]
        cuts += [(j, *tail) for j in self._columns[:6] for tail in ((0.25, -TINY), (0.75, TINY))]
        sides = [Rule((Ramp(j, place, place + width),)) for j, place, width in cuts]
        return list(self._children(rules[:4] + sides, residuals))

    def _children(self, parents: list[Rule], residuals: Array) -> Iterator[Rule]:
        """Find the best extra conditions, on binned columns first and then exactly."""
        bases = [parent.basis(self._sample.x)[0] * self._sample.root for parent in parents]
        scores = np.array([self._screen(basis, residuals) for basis in bases])
        steps, hinges = scores[:, :, : _BINS - 1].max(axis=2), scores[:, :, _BINS - 1 :]
        best = np.maximum(steps, hinges.max(axis=2))
        for position in largest(np.where(best > _PLAUSIBLE, best, -np.inf), _EXACT_SEARCHES):
            i, j = divmod(position, len(self._columns))
            if step := self._step(self._columns[j], bases[i], residuals):
                yield parents[i].times(step)
                if parents[i].ramps:
                    yield parents[i].times(step.complement())
            if hinges[i, j].max() > steps[i, j]:
                ends = _HINGES[hinges[i, j].argmax()]
                yield parents[i].times(Ramp(self._columns[j], *ends))

    def _refinements(self, rule: Rule, residuals: Array) -> Iterator[Rule]:
        """Drop each condition, or choose it afresh."""
        for ramp in rule.ramps:
            parent = rule.without(ramp)
            yield parent
            basis = parent.basis(self._sample.x)[0] * self._sample.root
            if step := self._step(ramp.column, basis, residuals):
                yield parent.times(step if ramp.start < ramp.stop else step.complement())

    def _screen(self, parent: Array, residuals: Array) -> Array:
        """Compute the χ² of each step and hinge in each column, given the parent."""
        rows = np.flatnonzero(parent)
        cells, parent, count = self._cells[:, rows].ravel(), parent[rows], len(self._columns)
        mass, moment = (
            np.bincount(cells, np.tile(values, count), count * _BINS).reshape(count, _BINS)
            for values in (parent**2, parent * residuals[rows])
        )
        total = mass[0].sum() + TINY
        overlap = mass @ self._shapes
        information = mass @ self._shapes**2 - overlap**2 / total
        contrast = moment @ self._shapes - overlap * moment[0].sum() / total
        return np.asarray(contrast**2 / (np.abs(information) + 1e-6))

    def _step(self, column: int, parent: Array, residuals: Array) -> Ramp | None:
        """Fit a step within the parent, as wide as the posterior of its place."""
        inside = parent[self._order[column]] > 0
        rows, u = self._order[column][inside], self._sorted[column][inside]
        gaps = np.flatnonzero(u[1:] - u[:-1] > TINY)
        if len(gaps) == 0:
            return None
        mass, moment = np.cumsum(parent[rows] ** 2), np.cumsum(parent[rows] * residuals[rows])
        share = mass[gaps] / mass[-1]
        score = (moment[gaps] - share * moment[-1]) ** 2 / (mass[gaps] * (1 - share) + 1e-6)
        # The noise was estimated with this step still in the residuals.
        noise = max(1 - score.max() / len(residuals), 0.05)
        belief = np.cumsum(np.exp(np.maximum((score - score.max()) / (2 * noise), -50)))
        first, last = gaps[np.searchsorted(belief, belief[-1] * np.array([0.1, 0.9]))]
        return Ramp(column, float(u[first]), float(u[last + 1]))
