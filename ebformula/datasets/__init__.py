"""Example data: simulations and a survey with known truth, and published data sets."""

from ebformula.datasets.movielens import load_movielens
from ebformula.datasets.published import fetch_batting, fetch_neighborhoods
from ebformula.datasets.schools import load_schools
from ebformula.datasets.simulations import simulate_friedman, simulate_xkb

__all__ = [
    "fetch_batting",
    "fetch_neighborhoods",
    "load_movielens",
    "load_schools",
    "simulate_friedman",
    "simulate_xkb",
]
