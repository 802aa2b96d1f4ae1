"""Empirical Bayes shrinkage from a formula.

>>> import ebformula as ebf
>>> results = ebf.eb("share ~ low_income | se", ebf.datasets.load_schools()).fit()
>>> results.summary_frame().shape
(303, 9)
"""

from ebformula import datasets
from ebformula.error_models.base import ErrorModel
from ebformula.errors import EBFormulaError, EBFormulaWarning, InputError, NotAvailableError
from ebformula.estimators.auto import Auto
from ebformula.estimators.checked import Checked
from ebformula.estimators.crossfit import CrossFit
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.hierarchical import HierarchicalBayes
from ebformula.estimators.monotone import Mon, MonM
from ebformula.estimators.npmle import NPMLE
from ebformula.estimators.spike_slab import SpikeSlab
from ebformula.estimators.student import StudentT
from ebformula.estimators.sure import JamesStein, Sure1, Sure2
from ebformula.estimators.sureshrink import SureShrink
from ebformula.findings import Coefficients, Details, Likelihood, Note
from ebformula.inference.critical import robust_critical_value
from ebformula.inference.precision import ChiSquareTest
from ebformula.inference.risk import Risk
from ebformula.model import EBModel
from ebformula.numerics.mixtures import Mixture
from ebformula.posteriors.base import LinearPosterior, NormalPosterior, Posterior, RidgePosterior
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior
from ebformula.prepare.direct import direct_estimates
from ebformula.prepare.effects import effects_frame
from ebformula.prepare.smoothing import smooth_se
from ebformula.protocol import Estimator, Fit
from ebformula.report.plots import plot_comparison
from ebformula.results.diagnostics import Diagnostics
from ebformula.results.distribution import Distribution
from ebformula.results.prediction import Prediction
from ebformula.results.regression import RegressionResults
from ebformula.results.results import Results
from ebformula.results.side_by_side import summary_table
from ebformula.sample import Sample, Units

__version__ = "0.1.0"

eb = EBModel.from_formula

__all__ = [
    "NPMLE",
    "Auto",
    "Checked",
    "ChiSquareTest",
    "Coefficients",
    "CrossFit",
    "Details",
    "Diagnostics",
    "Distribution",
    "EBFormulaError",
    "EBFormulaWarning",
    "EBModel",
    "ErrorModel",
    "Estimator",
    "FayHerriot",
    "Fit",
    "HierarchicalBayes",
    "InputError",
    "JamesStein",
    "Likelihood",
    "LinearPosterior",
    "Mixture",
    "MixturePosterior",
    "MixturePrior",
    "Mon",
    "MonM",
    "NormalPosterior",
    "NotAvailableError",
    "Note",
    "Posterior",
    "Prediction",
    "RegressionResults",
    "Results",
    "RidgePosterior",
    "Risk",
    "Sample",
    "SpikeSlab",
    "StudentT",
    "Sure1",
    "Sure2",
    "SureShrink",
    "Units",
    "datasets",
    "direct_estimates",
    "eb",
    "effects_frame",
    "plot_comparison",
    "robust_critical_value",
    "smooth_se",
    "summary_table",
]
