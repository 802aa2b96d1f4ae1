"""The simulations of the papers that the methods come from."""

import numpy as np
import pandas as pd

from ebformula.errors import InputError, check_count


def simulate_xkb(
    example: int = 1, n: int = 500, seed: int = 0, covariates: int = 0
) -> pd.DataFrame:
    """One of the six examples of Xie, Kou and Brown (2012), with σ² ~ U(0.1, 1) unless stated.

    1. θ ~ N(0, 1).
    2. θ ~ U(0, 1).
    3. θ = σ².
    4. θ = σ², with σ² inverse χ² on 10 degrees of freedom.
    5. Two groups: σ² = 0.1 with θ ~ N(2, 0.1), and σ² = 0.5 with θ ~ N(0, 0.5).
    6. As 3, with uniform errors.

    Parameters
    ----------
    covariates : int
        Standard normal columns ``x1``, ``x2``, ..., each added to θ with coefficient 1.

    Returns
    -------
    DataFrame
        ``z``, ``se``, ``truth`` and the covariates.

    Examples
    --------
    >>> simulate_xkb(3, n=10, covariates=1).columns.tolist()
    ['z', 'se', 'truth', 'x1']
    """
    if example not in range(1, 7):
        raise InputError(f"example must be from 1 to 6; got {example!r}.")
    check_count("n", n, 1)
    rng = np.random.default_rng(seed)
    truth = variance = 1 / rng.chisquare(10, n) if example == 4 else rng.uniform(0.1, 1, n)
    if example == 1:
        truth = rng.normal(size=n)
    elif example == 2:
        truth = rng.uniform(size=n)
    elif example == 5:
        precise = rng.permutation(n) % 2 == 0
        variance = np.where(precise, 0.1, 0.5)
        truth = rng.normal(2.0 * precise, np.sqrt(variance))
    errors = rng.uniform(-(3**0.5), 3**0.5, n) if example == 6 else rng.normal(size=n)
    X = rng.normal(size=(covariates, n))
    truth, se = truth + X.sum(axis=0), np.sqrt(variance)
    columns = {f"x{k + 1}": column for k, column in enumerate(X)}
    return pd.DataFrame({"z": truth + se * errors, "se": se, "truth": truth} | columns)


def simulate_friedman(n: int = 500, prior_variance: float = 4.0, seed: int = 0) -> pd.DataFrame:
    """Friedman's (1991) function, as Ignatiadis and Wager (2019) use it.

    θ ~ N(10 sin(πx₁x₂) + 20(x₃ − ½)² + 10x₄ + 5x₅, A) with σ² = 4, and ten more covariates that do
    nothing. All fifteen are uniform on [0, 1].

    Returns
    -------
    DataFrame
        ``z``, ``se``, ``truth`` and ``x1`` to ``x15``.

    Examples
    --------
    >>> simulate_friedman(n=10).shape
    (10, 18)
    """
    check_count("n", n, 1)
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(15, n))
    mean = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    truth = rng.normal(mean, prior_variance**0.5)
    columns = {f"x{k + 1}": column for k, column in enumerate(x)}
    return pd.DataFrame({"z": rng.normal(truth, 2), "se": 2.0, "truth": truth} | columns)
