# %% [markdown]
# # Neighbourhood effects: where does a poor child gain most?
#
# Chetty and Hendren (2018) estimate what a year of childhood in each US commuting zone adds to
# adult income rank. Most of the estimates are mostly noise.

# %%
import numpy as np
import statsmodels.api as sm

import ebformula as ebf

zones = ebf.datasets.fetch_neighborhoods().dropna(subset="effect")
zones.index = zones["name"] + ", " + zones["state"]

# %% [markdown]
# ## Precision predicts the effect
#
# Large zones are measured well, and they tend to be worse for poor children. Shrinking every zone
# to one mean ignores that.

# %%
plain = ebf.eb("effect ~ 1 | se", zones).fit()
print(plain.summary())
plain.plot_residuals()

# %% [markdown]
# ## Robust intervals
#
# With a term in log(se), the prior mean follows the precision. The default intervals cover 95% of
# the zones on average whatever the law of the effects; the normal ones need that law to be normal.

# %%
results = ebf.eb("effect ~ bs(log(se)) | se", zones).fit()
for kind in ("robust", "normal"):
    table = results.summary_frame(interval=kind)
    print(f"{kind}: median length {(table['ci_upper'] - table['ci_lower']).median():.2f}")
print(f"direct: median length {3.92 * zones['se'].median():.2f}")

# %% [markdown]
# ## A nonparametric prior
#
# With log(se) in the mean and in the spread, `npmle` is Chen's CLOSE. Does it help here? The paired
# standard errors say how far the data can tell.

# %%
close = ebf.eb("effect ~ bs(log(se)) | se", zones, scale="~ log(se)")
print(close.compare(["reml", "npmle"]).round(3).to_string())
close.fit("npmle").plot_prior()

# %% [markdown]
# ## Ranks
#
# Among the 30 largest zones, the ranks are far from certain.

# %%
largest = results.get_prediction(zones.nlargest(30, "population"))
print(largest.ranks().sort_values("rank").head(10).round(1))
print(largest.discoveries(fdr=0.1).round(3))

# %% [markdown]
# ## Shrunken values in a regression
#
# A posterior mean is a sound regressor only if the prior mean uses every control of the regression,
# and the outcome is unrelated to the estimates' noise and precision. It is never a sound outcome:
# shrinking pulls the slope of anything left out of the prior towards zero. Simulated outcomes with
# a true slope of 1 show all three.

# %%
rng = np.random.default_rng(0)
n = 20_000
control, se = rng.normal(size=n), rng.uniform(0.7, 2, n)
effect = control + rng.normal(size=n)
outcome = effect + rng.normal(size=n)
data = {"z": rng.normal(effect, se), "se": se, "control": control}
without, within = (
    ebf.eb(f"z ~ {terms} | se", data).fit().fittedvalues for terms in ("1", "control")
)


def slope(y, *columns):
    return sm.OLS(np.asarray(y), sm.add_constant(np.column_stack(columns))).fit().params[1]


print(f"regressor, control in the prior:     {slope(outcome, within, control):.2f}")
print(f"regressor, control not in the prior: {slope(outcome, without, control):.2f}")
print(f"outcome, control not in the prior:   {slope(without, control):.2f}")
