# %% [markdown]
# # Small areas: from a survey to a published table
#
# What share of pupils is above the national median in each Californian district? The districts
# are real; the survey is drawn, and it skips a fifth of them.

# %%
import pandas as pd

import ebformula as ebf

schools = ebf.datasets.load_schools(not_sampled=0.2)
schools["band"] = pd.qcut(schools["low_income"], 3, labels=["richer", "middle", "poorer"])

# %% [markdown]
# ## Choose covariates
#
# `trials` fits the binomial likelihood, and `population` makes the target the share among all of a
# district's pupils. To compare covariates by AIC, fit by `ml`.

# %%
response = "above ~ {} | trials(surveyed, population=pupils)"
candidates = ["1", "low_income", "low_income + asian + black + hispanic", "low_income + salary"]
aic = {terms: ebf.eb(response.format(terms), schools).fit("ml").aic for terms in candidates}
print(pd.Series(aic, name="AIC").round(1))

# %% [markdown]
# ## Fit and check
#
# `amrl-yl` is REML adjusted so that A is never estimated as zero.

# %%
results = ebf.eb(response.format(min(aic, key=aic.get)), schools).fit("amrl-yl")
print(results.summary())
print(results.diagnostics(cv_threshold=0.2))
results.plot_residuals()

# %% [markdown]
# ## Benchmark
#
# Suppose that the state publishes the exact share in each income band. The districts must agree.

# %%
sums = (
    schools.assign(above=schools["truth"] * schools["pupils"]).groupby("band", observed=True).sum()
)
targets = sums["above"] / sums["pupils"]
print(results.aggregate("band", weights="pupils").assign(target=targets).round(4))

final = results.benchmark(targets, weights="pupils", method="mse", by="band")

# %% [markdown]
# ## Publish
#
# Every district has a row, sampled or not. Here the claims can be checked against the truth.

# %%
table = final.summary_frame()
print(table.head(8).round(3).to_string())

checks = pd.DataFrame(
    {
        "direct error²": (table["direct"] - schools["truth"]) ** 2,
        "error²": (table["estimate"] - schools["truth"]) ** 2,
        "stated mse": table["mse"],
        "covered": schools["truth"].between(table["ci_lower"], table["ci_upper"]),
    }
)
print(checks.groupby(table["status"]).mean().round(4))
final.plot_caterpillar()
