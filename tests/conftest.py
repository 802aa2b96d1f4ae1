import json
import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

matplotlib.use("Agg")


def folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the folder of published files")
    return Path(os.environ[variable])


@pytest.fixture
def published():
    """Reads a data set from EBFORMULA_DATA."""
    data = folder("EBFORMULA_DATA")
    return lambda name: pd.read_csv(data / name)


@pytest.fixture
def reference():
    """Reads a peer's answer from EBFORMULA_REFERENCE."""
    answers = folder("EBFORMULA_REFERENCE")
    return lambda name: json.loads((answers / f"{name}.json").read_text())


@pytest.fixture
def data():
    """Sixty tidy units."""
    rng = np.random.default_rng(0)
    x, se = rng.uniform(1, 5, 60), rng.uniform(0.4, 1.2, 60)
    columns = {"z": rng.normal(x, np.hypot(1, se)), "se": se, "x": x, "w": rng.normal(size=60)}
    return pd.DataFrame(columns | {"g": list("abc") * 20, "n": rng.integers(12, 100, 60)})


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report
