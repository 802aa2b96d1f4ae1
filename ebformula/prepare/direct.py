"""Units' estimates and standard errors, from microdata."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.errors import InputError
from ebformula.formula.names import caller_names
from ebformula.inputs.messages import listing
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.prepare.covariance import Covariance, check_dense, labelled
from ebformula.prepare.independence import check_cost, cost_across_outcomes, cost_across_units
from ebformula.prepare.microdata import Microdata, Outcome
from ebformula.prepare.noise import Noise, correlations
from ebformula.prepare.population import Population
from ebformula.prepare.within import Within

_LABELLED_UP_TO = 1_000  # rows; a larger block-diagonal covariance is returned sparse
_SHARED = "the covariates' slopes, the other factors or the clusters"

Blocks = dict[tuple[int, int], Covariance]


def direct_estimates(
    formula: str | Sequence[str],
    data: Any,
    by: Any,
    *,
    weights: Any = None,
    cluster: Any = None,
    means: Any = None,
    return_cov: bool = False,
) -> Any:
    """Each unit's mean of the response, adjusted for covariates, with its standard error.

    The estimate is ȳ + (t − x̄)′b, where ȳ and x̄ are the unit's weighted means, b holds the slopes
    of the regression within units, and t the covariates' overall means or the unit's row of
    `means`. Shrink it with ``"estimate ~ 1 | estimated(se, n, df=df)"``.

    Parameters
    ----------
    formula : str or list of str
        ``response ~ covariates``. Factors are absorbed. A list stacks its outcomes in long form.
    data : DataFrame, Table or dict
        A row for each pupil or respondent. Incomplete rows are left out, with a warning.
    by : str, list of str or array
        The unit of each row.
    weights : str or array, optional
        Survey weights. A row of weight 0 is left out.
    cluster : str, list of str or array, optional
        Groups of rows whose errors are correlated. A label means one cluster in all units.
    means : DataFrame, Table or dict, optional
        The covariates' population means, with a row for each unit, sampled or not. A factor
        ``level`` takes its shares, as ``level_a``, ``level_b`` and so on.
    return_cov : bool
        Also return the estimates' covariance, for ``| cov(V)``. Without it, errors that are too
        correlated to be shrunk by their standard errors alone are refused.

    Returns
    -------
    frame : DataFrame
        Indexed by unit, with ``estimate``; ``se``, from the unit's own residuals; ``n``, its
        effective number of rows or clusters; and ``df``. Where ``df`` is 0, ``se`` is pooled.
        `means` adds ``synthetic``, the regression's prediction. For a list of formulas there is
        a row for each unit and outcome, which are columns.
    V : DataFrame or sparse array
        With `return_cov`. Small units' variances are pooled in it. It is labelled as the frame
        is, unless it is block-diagonal with over 1,000 rows.

    Examples
    --------
    >>> pupils = {"score": [1.0, 3, 4, 8, 7, 9], "teacher": list("aabbcc")}
    >>> direct_estimates("score ~ 1", pupils, by="teacher").loc["b"].round(6).to_dict()
    {'estimate': 6.0, 'se': 2.0, 'n': 2.0, 'df': 1.0}
    """
    is_long = isinstance(formula, list | tuple)
    table, caller = Microdata(data, by, weights, cluster), caller_names()
    outcomes = [table.read(each, caller) for each in (formula if is_long else [formula])]
    names = [outcome.name for outcome in outcomes]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Give one formula for each outcome; got those of [{listing(names)}].")
    population = None if means is None else Population(means, table.unit)
    units = table.unit.levels if population is None else population.index
    if return_cov and any(each.records.names or each.records.factors for each in outcomes):
        check_dense(len(units) * len(names), "the covariates' slopes")
    fitted = [_Fitted.of(outcome, population) for outcome in outcomes]
    if return_cov and any(each.noise.is_crossed for each in fitted):
        check_dense(len(units) * len(names), "the clusters that span units")

    blocks, scales = _covariances([each.noise for each in fitted])
    frames = [each.frame(blocks[a, a], scales[a], units) for a, each in enumerate(fitted)]
    frame = _stack(frames, names) if is_long else frames[0]
    if not return_cov:
        stacked = f"estimate ~ outcome + (0 + outcome|{table.unit.name}) | cov(V)"
        _check_independent(fitted, blocks, frames, stacked if is_long else "estimate ~ 1 | cov(V)")
        return frame
    for each in fitted:
        each.noise.warn_if_guessed()
    V = _assemble(fitted, blocks, len(frame))
    is_blocks = not any(each.noise.fit.rank or each.noise.is_crossed for each in fitted)
    if is_blocks and len(frame) > _LABELLED_UP_TO:
        return frame, V
    return frame, labelled(V.toarray(), frame.index)


@dataclass(frozen=True, eq=False)
class _Fitted:
    """One outcome's regression. `units` has the place of each of its units among all."""

    noise: Noise
    units: Indices
    synthetic: Array | None

    @classmethod
    def of(cls, outcome: Outcome, population: Population | None) -> "_Fitted":
        records, units, synthetic = outcome.records, outcome.units, None
        if population is None:
            fit = Within(records)
        else:
            units, targets = population.places[units], population.targets(records)
            fit = Within(records, targets[units])
            synthetic = fit.synthetic(targets)
        return cls(Noise(fit, outcome.places, np.ones(len(records.y))), units, synthetic)

    def frame(self, covariance: Covariance, scale: Array, index: pd.Index) -> pd.DataFrame:
        spread = self.noise.spread
        # Pooling is undone, since `estimated` does its own, with the covariates in hand.
        unpooled = np.where(spread.df > 0, spread.ratio / scale, 1)
        se = np.sqrt(covariance.diagonal() * unpooled)
        values = np.tile([np.nan, np.nan, 0, 0], (len(index), 1))
        values[self.units] = np.column_stack(
            [self.noise.fit.estimates, se, spread.draws.size, spread.df]
        )
        frame = pd.DataFrame(values, index=index, columns=["estimate", "se", "n", "df"])
        return frame if self.synthetic is None else frame.assign(synthetic=self.synthetic)


def _covariances(noises: list[Noise]) -> tuple[Blocks, list[Array]]:
    """The covariance of each pair of outcomes, and the scale of each unit's variance in it."""
    if all(each.is_sound() for each in noises):
        sources, pooled = [each.sandwich() for each in noises], {}
        scales = [each.spread.ratio for each in noises]
    else:
        sources, pooled = [each.modelled() for each in noises], correlations(noises)
        scales = [each.pooled[0] for each in noises]
    blocks = {
        (a, b): Covariance.across(
            (noises[a].fit, noises[b].fit),
            (sources[a], sources[b]),
            {name: matrix[a, b] for name, matrix in pooled.items()},
        )
        for a, b in combinations_with_replacement(range(len(noises)), 2)
    }
    return blocks, scales


def _stack(frames: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    """A row for each unit and outcome, with each unit's rows together."""
    first = frames[0]
    if clash := {*first.index.names} & {*first.columns, "outcome"}:
        raise InputError(f"The long frame has its own column {listing(clash)}. Rename the data's.")
    values = np.stack(frames, axis=1).reshape(-1, first.shape[1])
    frame = pd.DataFrame(values, first.index.repeat(len(names)), first.columns)
    frame.insert(0, "outcome", pd.Categorical(names * len(first), categories=names))
    return frame.reset_index()


def _assemble(fitted: list[_Fitted], blocks: Blocks, size: int) -> Matrix:
    """The sparse covariance of the long frame's rows."""
    m, V = len(fitted), sparse.csr_array((size, size))
    for (a, b), covariance in blocks.items():
        block = sparse.coo_array(covariance.matrix())
        places = m * fitted[a].units[block.row] + a, m * fitted[b].units[block.col] + b
        part = sparse.csr_array((block.data, places), (size, size))
        V += part if a == b else part + part.T
    return V


def _check_independent(
    fitted: list[_Fitted], blocks: Blocks, frames: list[pd.DataFrame], remedy: str
) -> None:
    for a, each in enumerate(fitted):
        fit, covariance = each.noise.fit, blocks[a, a]
        if fit.rank or each.noise.is_crossed:
            cost = cost_across_units(fit.estimates, covariance.diagonal(), covariance.times)
            check_cost(cost, _SHARED, remedy)
    if (m := len(fitted)) > 1:
        z = np.column_stack([frame["estimate"] for frame in frames])
        complete = np.flatnonzero(~np.isnan(z).any(axis=1))
        places = [pd.Index(each.units).get_indexer(complete) for each in fitted]
        within = np.empty((len(complete), m, m))
        for (a, b), covariance in blocks.items():
            within[:, a, b] = within[:, b, a] = covariance.entries(places[a], places[b])
        cost = cost_across_outcomes(z[complete], within)
        check_cost(cost, "the rows that the outcomes share", remedy)
