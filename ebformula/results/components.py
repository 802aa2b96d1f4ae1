"""The table of variances and correlations."""

import numpy as np
import pandas as pd

from ebformula.inference.analysis import Analysis
from ebformula.protocol import Component


def components_table(analysis: Analysis, alpha: float) -> pd.DataFrame | None:
    """The method's own or, for an average of fits with shared terms, REML's. None without one A."""
    fit, A = analysis.fit, analysis.fitted.posterior.prior_variance
    if fit.sample.units.is_joint:
        found = fit.components(alpha) or analysis.normal.components(alpha)
    elif A is not None and A.size == 1:
        se, ends = fit.prior_variance_se(), fit.prior_variance_interval(alpha) or ()
        found = {"A": Component(float(A[0, 0]), np.nan if se is None else se, *ends)}
    else:
        return None
    return pd.DataFrame(list(found.values()), index=list(found))
