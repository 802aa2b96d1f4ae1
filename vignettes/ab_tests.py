# %% [markdown]
# # A/B tests: should today's winner ship?
#
# The archive here is simulated: most changes do nothing, and changes to the checkout matter more
# often than the rest. A lift is in percentage points.

# %%
import numpy as np
import pandas as pd

import ebformula as ebf

rng = np.random.default_rng(0)
area = rng.choice(["checkout", "search", "styling"], 2000)
matters = rng.uniform(size=2000) < pd.Series(area).map(
    {"checkout": 0.5, "search": 0.2, "styling": 0.05}
)
truth, se = rng.normal(0, 1.5, 2000) * matters, rng.uniform(0.2, 0.8, 2000)
archive = pd.DataFrame({"lift": rng.normal(truth, se), "se": se, "area": area, "truth": truth})

# %% [markdown]
# ## Learn from the past
#
# `z ~ 0` puts the spike at exactly zero, and `scale` lets the share of nulls differ by area.

# %%
results = ebf.eb("lift ~ 0 | se", archive, scale="~ area").fit("spike-slab")
print(results.summary())
results.plot_prior()

# %% [markdown]
# The significant winners were overrated, and shrinking removes that bias.

# %%
winners = archive.assign(shrunken=results.fittedvalues).query("lift > 1.96 * se")
print(winners[["lift", "shrunken", "truth"]].mean().round(2).to_string())

found = results.discoveries(fdr=0.1)
wrong = found["sign"] != np.sign(archive["truth"][found.index])
print(f"{len(found)} signs declared, {wrong.mean():.1%} of them wrong")

# %% [markdown]
# ## Shrink today's test
#
# The same reading, 2.2 standard errors above zero, means different things in different areas.

# %%
today = pd.DataFrame(
    {"lift": 1.1, "se": 0.5, "area": ["checkout", "styling"]}, index=["new form", "new font"]
)
prediction = results.get_prediction(today)
table = prediction.summary_frame(interval="credible")[
    ["direct", "estimate", "ci_lower", "ci_upper"]
]
print(table.assign(chance_of_gain=prediction.prob_above(0)).round(2))
