"""Simulated pupils, and slow dense answers about them."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar


def classes(seed=0, teachers=12, rooms=1, size=(60, 90), room_sd=0.0):
    """Pupils in rooms, and the teachers' true effects about their mean."""
    rng = np.random.default_rng(seed)
    truth, teacher_of = rng.normal(0, 0.3, teachers), np.repeat(np.arange(teachers), rooms)
    room = np.repeat(np.arange(len(teacher_of)), rng.integers(*size, len(teacher_of)))
    n, teacher = len(room), teacher_of[room]
    data = pd.DataFrame({"teacher": teacher, "room": room, "x": rng.normal(size=n)})
    data["year"], data["w"] = rng.choice(list("abc"), n), rng.uniform(1, 2, n)
    index = truth[teacher] + data.x / 2 + rng.normal(0, room_sd, len(teacher_of))[room]
    data["score"] = rng.normal(index + (data.year == "a") / 2)
    data["count"], data["passed"] = rng.poisson(np.exp(index)), (data.score > 0).astype(int)
    return data, truth - truth.mean()


def movers(seed=0, schools=20, staff=5, size=20):
    """Schools in a chain, each linked to the next by two pupils of one teacher."""
    rng, k = np.random.default_rng(seed), schools * staff
    truth, teacher = rng.normal(0, 0.2, k), np.repeat(np.arange(k), size)
    school = teacher // staff
    school[(np.arange(len(school)) % (staff * size) < 2) & (school > 0)] -= 1
    score = rng.normal(truth[teacher] + rng.normal(size=schools)[school])
    data = pd.DataFrame({"teacher": teacher, "school": school, "score": score})
    return data, truth - truth.mean()


def influence(data, columns, weights=None):
    """The matrix that takes y to each teacher's fitted value at the columns' overall means."""
    w = np.ones(len(data)) if weights is None else np.asarray(weights)
    D = pd.get_dummies(data.teacher).to_numpy(float)
    Z = pd.get_dummies(data[columns]).to_numpy(float) if columns else np.empty((len(w), 0))
    goals = np.hstack([np.eye(D.shape[1]), np.tile(w @ Z / w.sum(), (D.shape[1], 1))])
    return goals @ np.linalg.pinv(np.hstack([D, Z]) * np.sqrt(w)[:, None], 1e-10) * np.sqrt(w)


def shrink(z, V):
    """The posterior means and variances of the effects about their mean, by REML on contrasts."""
    contrasts = np.linalg.svd(np.eye(len(z)) - 1 / len(z))[0][:, :-1]
    values, vectors = np.linalg.eigh(contrasts.T @ np.asarray(V) @ contrasts)
    basis = contrasts @ vectors
    rotated = np.asarray(z) @ basis

    def deviance(A):
        return np.sum(np.log(A + values) + rotated**2 / (A + values))

    A = minimize_scalar(deviance, bounds=(0, 2), method="bounded").x
    return basis @ (rotated * A / (A + values)), basis**2 @ (A * values / (A + values))


def coverage(results, truth):
    frame = results.summary_frame()
    return ((frame.ci_lower <= truth) & (truth <= frame.ci_upper)).to_numpy()
