"""The example data."""

import numpy as np
import pytest

import ebformula as ebf

RELEASES = {
    "csv": {
        "ratings.csv": "userId,movieId,rating,timestamp\n7,2,4,0\n",
        "movies.csv": 'movieId,title,genres\n2,"Misérables, Les (1995)",Action|Drama\n',
    },
    "dat": {
        "ratings.dat": "7::2::4::0\n",
        "movies.dat": "2::Misérables: Les (1995)::Action|Drama\n",
    },
    "100k": {
        "u.data": "7\t2\t4\t0\n",
        "u.item": "2|Misérables, Les (1995)|01-Jan-1995||url|1|0|1\n",
        "u.genre": "Action|0\nComedy|1\nDrama|2\n",
    },
}


@pytest.mark.parametrize("release", RELEASES)
def test_every_movielens_layout(tmp_path, release):
    for name, text in RELEASES[release].items():
        (tmp_path / name).write_text(text, encoding="utf-8" if release == "csv" else "latin-1")
    ratings, films = ebf.datasets.load_movielens(tmp_path)
    assert ratings.to_dict("records") == [{"user": 7, "film": 2, "rating": 4}]
    assert films.to_dict("index") == {2: {"year": 1995, "genres": "Action|Drama"}}


@pytest.mark.parametrize("example", range(1, 7))
def test_simulated_errors_have_the_stated_variance(example):
    data = ebf.datasets.simulate_xkb(example, 20_000, covariates=2)
    assert np.mean(((data.z - data.truth) / data.se) ** 2) == pytest.approx(1, abs=0.04)


def test_the_first_simulation_has_the_published_bayes_risk():
    data = ebf.datasets.simulate_xkb(1, 200_000)
    estimates = ebf.eb("z ~ 1 | se", data).fit().fittedvalues
    assert np.mean((estimates - data.truth) ** 2) == pytest.approx(0.3357, abs=0.004)


def test_neighborhoods(published):
    zones = ebf.datasets.fetch_neighborhoods()
    assert (
        zones.effect.dropna().tolist() == published("neighborhoods.csv").p25_coef.dropna().tolist()
    )
    assert zones.loc[100, "name"] == "Johnson City"


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    import requests

    def offline(*args, **kwargs):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", offline)
    monkeypatch.setenv("EBFORMULA_DATA", str(tmp_path))
    with pytest.raises(
        ebf.EBFormulaError, match=r"neighborhoods\.csv.*download failed.*EBFORMULA_DATA"
    ):
        ebf.datasets.fetch_neighborhoods()
