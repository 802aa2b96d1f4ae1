"""The members of `Results` that describe the fitted prior."""

import numpy as np
import pandas as pd

from ebformula.errors import check_probability
from ebformula.findings import Component
from ebformula.inference.analysis import Analysis
from ebformula.numerics.arrays import Array
from ebformula.numerics.mixtures import Mixture
from ebformula.protocol import Fit
from ebformula.results.coefficients import RegressionMembers
from ebformula.results.prediction import Prediction


class PriorMembers(RegressionMembers, Prediction):
    """All are on the scale that was fitted."""

    @property
    def prior_variance(self) -> float | pd.Series:
        """A: a float, or a Series where it varies by unit.

        For ``james-stein``, ``monm`` and ``mon`` it is the A that each unit's γ implies. With
        shared terms it is the variance of each row's θ given every z but its own. A method with no
        A, such as ``auto``, gives that of a normal prior for the same data.
        """
        fitted = self._estimates.analysis.fitted
        own = fitted.normal_variance if fitted.prior.variance is None else fitted.prior.variance
        if own.size == 1:
            return float(own[0, 0])
        return self._series(self._estimates.prior_variance, "prior_variance")

    @property
    def prior_variance_se(self) -> float:
        """The standard error of a Fay-Herriot estimate of A."""
        if (se := self._fit.prior_variance_se()) is None:
            raise self._lacks("standard error for A")
        return se

    def prior_variance_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile-likelihood interval for A or, from ``hb``, the credible interval."""
        check_probability("alpha", alpha)
        if (ends := self._fit.prior_variance_interval(alpha)) is None:
            raise self._lacks('interval for A. Use "reml" or "hb"')
        return ends

    @property
    def variance_components(self) -> pd.DataFrame:
        """A row for each variance and correlation: ``estimate``, ``se``, and a 95% interval.

        ``A`` is the variance of each row's own effect. What the method does not give is NaN.
        """
        return components_table(self._estimates.analysis, 0.05)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """Each shared term's fitted effects, with ``estimate`` and ``se``, indexed by its labels.

        Several effects within a group have their names as a last level of the index.
        """
        analysis, tables = self._estimates.analysis, {}
        if not (terms := self._fit.sample.units.shared):
            raise self._lacks("random effects: the formula has no shared terms")
        found = self._fit.term_effects() or analysis.normal.term_effects()
        for term, labels, (effects, se) in zip(
            terms, self._reader.effect_labels, found, strict=True
        ):
            names = [each.name for each in term.parameters if each.bounds is None]
            table = pd.DataFrame({"estimate": effects[:, 0], "se": se[:, 0]}, labels)
            if len(names) > 1:
                columns = [name.removeprefix(f"{term.name}: ") for name in names]
                both = {
                    k: pd.DataFrame(x, labels, columns).stack()
                    for k, x in [("estimate", effects), ("se", se)]
                }
                table = pd.DataFrame(both)
            tables[term.name if len(names) > 1 else names[0]] = table
        return tables

    @property
    def details(self) -> dict[str, pd.Series]:
        """The summary's tables that belong to this method alone, such as ``auto``'s weights."""
        tables = self._fit.details().tables
        return {title: pd.Series(figures, dtype=float) for title, figures in tables.items()}

    def prior_frame(self) -> pd.DataFrame:
        """The fitted prior, as a mixture of normals: each one's ``mean``, ``sd`` and ``weight``.

        An sd of zero is a point mass. With covariates, it is the prior of an average unit.
        """
        bayes = self._estimates.analysis.fitted.posterior.bayes
        if bayes is None:
            raise self._lacks("one prior. See distribution()")

        def totals(prior: Mixture, rows: slice) -> Array:
            ones = np.ones(rows.stop - rows.start)
            parts = np.broadcast_arrays(prior.means, prior.variances, prior.weights, ones)[:3]
            return np.sum(parts, axis=-1).swapaxes(1, 2)

        mean, variance, weight = bayes.fitted_priors().map(totals).sum(axis=-1) / self.nobs
        mean += self._estimates.layout.subsets[0].offset.mean()
        table = pd.DataFrame({"mean": mean, "sd": np.sqrt(variance), "weight": weight})
        return table[weight > 1e-12].sort_values(["mean", "sd"], ignore_index=True)


def shown_variance(analysis: Analysis) -> tuple[Fit, Array]:
    """The A that a reader is shown, and whose it is: the method's, or else the normal model's."""
    A = analysis.fitted.prior.variance
    if A is not None and (A.size == 1 or analysis.has_prior):
        return analysis.fit, A
    return analysis.normal, analysis.fitted.normal_variance


def components_table(analysis: Analysis, alpha: float) -> pd.DataFrame:
    """The method's own or, where it has none, the normal model's."""
    fit = analysis.fit
    if fit.sample.units.is_joint:
        found = dict(fit.components(alpha) or analysis.normal.components(alpha))
    else:
        fit, A = shown_variance(analysis)
        own = _component(fit, A, alpha)
        found = {"A" if A.size == 1 else "mean A": own}
        if np.isnan(own.ci_lower) and analysis.normal is not fit:
            reml = _component(analysis.normal, analysis.fitted.normal_variance, alpha)
            found |= {} if np.isnan(reml.ci_lower) else {"REML's A": reml}
    return pd.DataFrame(list(found.values()), index=list(found))


def _component(fit: Fit, A: Array, alpha: float) -> Component:
    se, ends = fit.prior_variance_se(), fit.prior_variance_interval(alpha) or ()
    return Component(float(A.mean()), np.nan if se is None else se, *ends)
