# %% [markdown]
# # Quickstart: how well do pupils do in each school district?
#
# The districts are real: 303 in California, in 1998. The survey is drawn, a few pupils from each,
# so every district's true share above the national median is known and errors can be measured.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import ebformula as ebf

schools = ebf.datasets.load_schools()
print(schools[["surveyed", "share", "own_se", "low_income", "truth"]].head().round(3))

# %% [markdown]
# The formula gives the noisy estimate, what predicts it, and after the bar its standard error,
# which was estimated from the same few pupils.

# %%
formula = "share ~ bs(low_income) + asian + black + hispanic | estimated(own_se, surveyed)"
model = ebf.eb(formula, schools)
results = model.fit()
print(results.summary())
print(results.summary_frame().head().round(3).to_string())

# %% [markdown]
# Which method is best? `compare` estimates each one's risk without the truth. Here the true error
# can stand beside it.

# %%
methods = [
    "reml",
    "james-stein",
    "sure1",
    "sure2",
    "monm",
    "mon",
    "hb",
    "npmle",
    "crossfit",
    "auto",
]
table = model.compare(methods)[["risk", "se"]]
estimates = pd.DataFrame({name: model.fit(name).fittedvalues for name in methods})
errors = estimates.assign(direct=schools["share"]).sub(schools["truth"], axis=0)
table["true error"] = (errors**2).mean()
table["true error / direct"] = table["true error"] / table.loc["direct", "true error"]
print(table.round(4))

# %% [markdown]
# Districts with small samples keep little of their own estimate.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
results.plot_shrinkage(ax=left)
results.plot_gamma(model.fit("sure2"), model.fit("monm"), ax=right)
