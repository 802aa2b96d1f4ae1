"""Published data sets, downloaded once and checked against their hashes."""

import os

import numpy as np
import pandas as pd

from ebformula.errors import EBFormulaError

_HOST = "https://raw.githubusercontent.com/nignatiadis"
_FILES = {
    "Brown_batting_data.txt": (
        "EBayesDatasets.jl/e9f553f86c6fa84e7762f76e3ed46a6ebe26fd1f/rawdata",
        "74d3fe43d342d30e04a60927fa88b1dae9e67e84631ae51790bc4db653d35a89",
    ),
    "neighborhoods.csv": (
        "Empirikos.jl/9f7c37fb2a0f571f3732625b795a059ab126a85d/src/datasets/Neighborhoods",
        "03747d8703549e6e5a6f340ca5df50a616c91bf5a6642c7c7a89fd7eb674a7a9",
    ),
}


def fetch_batting() -> pd.DataFrame:
    """Major League batting in the two halves of 2005, from Brown (2008).

    Source: L. D. Brown, "In-season prediction of batting averages", *Annals of Applied Statistics*
    2(1), as kept in EBayesDatasets.jl. The file is downloaded once, into the folder that
    ``EBFORMULA_DATA`` names or else the user's cache.

    Returns
    -------
    DataFrame
        The 567 players with at least 11 at-bats from April to June, indexed by name: ``pitcher``,
        ``hits``, ``at_bats``, and Brown's transform ``z`` = arcsin √((H + ¼)/(N + ½)) with ``se`` =
        1/(2√N). ``later_z`` and ``later_se`` are the rest of the season's; they are missing
        below 11 at-bats. The second player of a name has " (2)" after it.
    """
    raw = pd.read_csv(_fetch("Brown_batting_data.txt"))
    table = pd.DataFrame({"pitcher": raw["Pitcher?"] == 1})
    for prefix, months in [("", ["4", "5", "6"]), ("later_", ["7", "8", "9-10"])]:
        hits, at_bats = (raw[[f"{kind}({m})" for m in months]].sum(axis=1) for kind in ("H", "AB"))
        enough = at_bats.where(at_bats >= 11)
        table[f"{prefix}hits"], table[f"{prefix}at_bats"] = hits, at_bats
        table[f"{prefix}z"] = np.arcsin(np.sqrt((hits + 0.25) / (enough + 0.5)))
        table[f"{prefix}se"] = 0.5 / np.sqrt(enough)
    table = table.dropna(subset="z")
    names = (raw["First Name"] + " " + raw["Last Name"])[table.index]
    count = names.groupby(names).cumcount() + 1
    return table.set_axis(
        pd.Index(names.where(count == 1, names + " (" + count.astype(str) + ")"), name="player")
    )


def fetch_neighborhoods() -> pd.DataFrame:
    """The effect on a poor child's adult income of a year in each US commuting zone.

    Source: R. Chetty and N. Hendren (2018), "The impacts of neighborhoods on intergenerational
    mobility II", *Quarterly Journal of Economics* 133(3), as kept in Empirikos.jl. It is downloaded
    as `fetch_batting` is.

    Returns
    -------
    DataFrame
        741 zones, indexed by code: ``name``, ``state``, ``population`` in 2000, ``urban``, and the
        ``effect`` on income rank for parents at the 25th percentile, with its ``se``. The smallest
        zones have no estimate.
    """
    names = {
        "CZ": "zone",
        "Name_of_CZ": "name",
        "State_Abbrev.": "state",
        "Census_2000_population": "population",
        "Urban_Areas": "urban",
        "p25_coef": "effect",
        "p25_se": "se",
    }
    raw = pd.read_csv(_fetch("neighborhoods.csv")).rename(columns=str.strip)
    return raw[list(names)].rename(columns=names).set_index("zone")


def _fetch(name: str) -> str:
    import pooch

    place, digest = _FILES[name]
    url = f"{_HOST}/{place}/{name}"
    folder = os.environ.get("EBFORMULA_DATA") or pooch.os_cache("ebformula")
    try:
        return pooch.retrieve(url, f"sha256:{digest}", fname=name, path=folder)
    except (OSError, ValueError) as error:
        raise EBFormulaError(
            f"{folder} has no intact copy of {name}, and the download failed. Get it from {url}, "
            "and put it in that folder or in the one that EBFORMULA_DATA names."
        ) from error
