# %% [markdown]
# # Batting averages: who will hit well in the second half of 2005?
#
# Brown (2008) predicts each player's second half from the first. Hits are on the arcsine scale,
# where the variance depends on the at-bats alone.

# %%
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ebformula as ebf

players = ebf.datasets.fetch_batting()


def score(estimates, group):
    """Total squared error in the second half, relative to that of the first half's averages."""
    shrunken, direct = (
        ((group["later_z"] - guess) ** 2 - group["later_se"] ** 2).sum()
        for guess in (estimates, group["z"])
    )
    return shrunken / direct


# %% [markdown]
# ## The published table
#
# This is the table of Xie, Kou and Brown (2012). Their `sure1` for pitchers is 0.123, because it
# leaves out the cost of estimating the mean.

# %%
groups = {
    "all": players,
    "non-pitchers": players.query("not pitcher"),
    "pitchers": players.query("pitcher"),
}
methods = ["mm", "ml", "james-stein", "sure1", "sure2", "mon", "monm"]
table = {
    name: {
        method: score(ebf.eb("z ~ 1 | known(se)", group).fit(method).fittedvalues, group)
        for method in methods
    }
    for name, group in groups.items()
}
print(pd.DataFrame(table).round(3))

# %%
model = ebf.eb("z ~ 1 | known(se)", players)
model.fit("ml").plot_gamma(model.fit("sure1"), model.fit("sure2"), model.fit("monm"))

# %% [markdown]
# ## Why likelihood does badly
#
# Good players bat more, so precision predicts skill, and the summary says so. Covariates mend it.
# `auto` finds the dependence by itself.

# %%
print(model.fit().summary())
model.fit().plot_residuals()

# %%
for covariates, method in [
    ("bs(log(se), df=4)", "monm"),
    ("pitcher * at_bats", "reml"),
    ("1", "auto"),
]:
    results = ebf.eb(f"z ~ {covariates} | known(se)", players).fit(method)
    print(f"{method:5} with {covariates:18} {score(results.fittedvalues, players):.3f}")

# %% [markdown]
# ## The hits themselves
#
# `trials` fits the binomial likelihood, with no transform. Its rates are put on Brown's scale only
# to be scored.

# %%
for covariates, method in [("1", "reml"), ("pitcher * at_bats", "reml"), ("1", "auto")]:
    rates = ebf.eb(f"hits ~ {covariates} | trials(at_bats)", players).fit(method).fittedvalues
    arcsine = ebf.eb(f"z ~ {covariates} | known(se)", players).fit(method).fittedvalues
    binomial = score(np.arcsin(np.sqrt(rates)), players)
    print(f"{method:5} with {covariates:18} {binomial:.3f}; arcsine {score(arcsine, players):.3f}")

# %% [markdown]
# ## Your own estimator
#
# Brown's kernel rule is Tweedie's formula, θ̂ = z + σ² g′(z)/g(z), with g estimated from the players
# whose variance is not much larger. A method needs `fit` and `predict`; the rest comes free.


# %%
@dataclass(frozen=True)
class Kernel(ebf.Estimator):
    inflation: float = 1.25

    def fit(self, sample):
        return KernelFit(self, sample)


class KernelFit(ebf.Fit):
    def predict(self, sample):
        mean, gamma = np.empty((2, *sample.z.shape))
        known, inflation = self.sample, self.estimator.inflation
        for i, variance in enumerate(sample.variance):
            near = known.variance < inflation * max(variance, known.variance.min())
            width = inflation * np.maximum(variance, known.variance[near]) - known.variance[near]
            slope = (known.z[:, near] - sample.z[:, [i]]) / width
            logs = -(slope**2 * width + np.log(width)) / 2
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            first = np.average(slope, axis=1, weights=weights)  # g′/g
            second = np.average(slope**2 - 1 / width, axis=1, weights=weights)  # g″/g
            mean[:, i] = sample.z[:, i] + variance * first
            gamma[:, i] = 1 + variance * (second - first**2)
        return ebf.Posterior(sample, mean, known.z.mean(axis=1, keepdims=True), gamma)


print(f"Kernel rule: {score(model.fit(Kernel()).fittedvalues, players):.3f}")
comparison = model.compare(["reml", "monm", "auto", Kernel()], reps=50)
ebf.plot_comparison(comparison)
