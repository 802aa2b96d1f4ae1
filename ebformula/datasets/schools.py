"""A survey drawn from a real population, so that the truth is known."""

import numpy as np
import pandas as pd

_COVARIATES = {
    "LOWINC": "low_income",
    "PERASIAN": "asian",
    "PERBLACK": "black",
    "PERHISP": "hispanic",
    "AVSALK": "salary",
    "PTRATIO": "pupils_per_teacher",
    "PCTAF": "college_prep",
}


def load_schools(seed: int = 0, not_sampled: float = 0.0) -> pd.DataFrame:
    """Mathematics results in 303 Californian school districts in 1998, and a survey of them.

    The districts and their full counts are real: ``star98`` from statsmodels, which has it from
    Jeff Gill's *Generalized Linear Models: A Unified Approach*. **The survey is drawn here**: from
    8 to 40 pupils in each district, but no more than a fifth of them, without replacement.

    Parameters
    ----------
    seed : int
        Seeds the survey.
    not_sampled : float
        The share of the districts that the survey skips.

    Returns
    -------
    DataFrame
        ``surveyed`` pupils, of whom ``above`` scored above the national median; their ``share``;
        its ``own_se``, from that district's pupils alone, and an ``se`` from the overall share; the
        ``effective`` sample size, which allows for the finite population; the
        ``truth`` among all its ``pupils``; and covariates: the percentages ``low_income``,
        ``asian``, ``black``, ``hispanic`` and ``college_prep``, teachers' ``salary`` in thousands,
        and ``pupils_per_teacher``.

    Examples
    --------
    >>> int(load_schools(not_sampled=0.2)["share"].isna().sum())
    61
    """
    from statsmodels.datasets import star98

    census = star98.load_pandas().data
    high, low = (census[name].to_numpy().astype(int) for name in ("NABOVE", "NBELOW"))
    rng, pupils = np.random.default_rng(seed), high + low
    surveyed = np.minimum(rng.integers(8, 41, len(census)), pupils // 5)
    surveyed[rng.permutation(len(census))[: round(not_sampled * len(census))]] = 0
    above = rng.hypergeometric(high, low, surveyed)
    size, overall = np.where(surveyed > 0, surveyed, np.nan), above.sum() / surveyed.sum()
    share, effective = above / size, surveyed / (1 - surveyed / pupils)
    survey = {
        "surveyed": surveyed,
        "above": above,
        "share": share,
        "se": np.sqrt(overall * (1 - overall) / size * (1 - surveyed / pupils)),
        "own_se": np.sqrt(share * (1 - share) / (size - 1) * (1 - surveyed / pupils)),
        "effective": effective,
        "truth": high / pupils,
        "pupils": pupils,
    }
    covariates = census[list(_COVARIATES)].rename(columns=_COVARIATES)
    return pd.DataFrame(survey).join(covariates).rename_axis("district")
