"""Short ways to train `Models` and to read them."""

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.events import Coded, Events, Schema
from streamfit.model.models import Models
from streamfit.texts import Texts


def models_for(x, categoricals=(), **options):
    features = tuple(f"x{j + 1}" for j in range(x.shape[1]))
    return Models(ModelOptions(**options), Schema(features, categoricals))


def trained(x, y, weight=None, time=None, **options):
    """The models, and the predictions that they made on the way."""
    models = models_for(x, **options)
    return models, models.learn(Events(x, y, weight, time)).predictions.value


def linear(count, width=3, seed=0, noise=1.0):
    """Correlated features away from the origin, and y = 5 + x1 + 2·x2 + ... + noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, width)) + rng.normal(size=(count, 1)) / 2 + 1
    return x, 5 + x @ np.arange(1.0, width + 1) + noise * rng.normal(size=count)


def theta(fit):
    """The θ of a summary's `sgd` or `window`, without an intercept that is null."""
    intercept = [] if fit["intercept"] is None else [fit["intercept"]]
    return np.array([*intercept, *fit["coefficients"].values()], float)


def levels_of(values):
    return Texts.of(np.asarray(values, str).tolist())


def text(values):
    names, codes = np.unique(np.asarray(values, str), return_inverse=True)
    return Coded(codes.astype(np.int32), names.tolist())
