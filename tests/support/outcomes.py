"""Made-up streams of yes/no labels and of counts, and how well they are learned."""

from dataclasses import dataclass

import numpy as np
import statsmodels.api as sm

from streamfit.events import Events
from streamfit.model.loss import costs, means
from tests.support.models import models_for, theta

FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
SLOPES = np.array([0.8, -0.6, 0.4, 0.0, 0.3])
"""For one standard deviation of each feature."""
SCALES = np.array([1e-3, 1.0, 50.0, 3.0, 2e4])
OFFSETS = np.array([0.0, -20.0, 1e3, 5.0, 1.7e9])


@dataclass(frozen=True)
class Kind:
    loss: str
    intercept: float
    strength: float = 1.0
    shape: float | None = None
    """Of a gamma factor in each count's mean. The lower it is, the more the counts vary."""


KINDS = {
    "yes/no, balanced": Kind("logistic", 0.0),
    "yes/no, strong features": Kind("logistic", 0.5, strength=4.0),
    "yes/no, 1 in 30": Kind("logistic", -3.9),
    "yes/no, 1 in 1,000": Kind("logistic", -7.4),
    "counts near 5": Kind("poisson", 1.5, strength=0.5),
    "counts near 10,000": Kind("poisson", 9.0, strength=0.5),
    "counts, 19 in 20 are 0": Kind("poisson", -3.4),
    "counts, overdispersed": Kind("poisson", 2.0, strength=0.5, shape=1.0),
}


@dataclass(frozen=True)
class Stream:
    loss: str
    x: np.ndarray
    y: np.ndarray

    def learned(self, **options):
        """The models, and the outcome of learning the stream."""
        models = models_for(self.x, loss=self.loss, **options)
        return models, models.learn(Events(self.x, self.y))

    def cost(self, predictions):
        return costs(self.loss, self.y, predictions).mean()

    def best(self, rows=slice(None)):
        """Maximum likelihood on some rows: θ, and its predictions for them."""
        design = sm.add_constant((self.x[rows] - OFFSETS) / SCALES)
        kind = sm.Logit if self.loss == "logistic" else sm.Poisson
        start = np.append(FAMILIES[self.loss].link(self.y[rows].mean()), 0 * SLOPES)
        fit = kind(self.y[rows], design, check_rank=False).fit(start, disp=False)
        assert fit.mle_retvals["converged"]
        slopes = fit.params[1:] / SCALES
        return np.append(fit.params[0] - slopes @ OFFSETS, slopes), fit.predict()

    def window_distance(self, window):
        """How many of its standard errors the window fit is from maximum likelihood, at most."""
        best, _ = self.best(slice(-window["events"], None))
        return np.max(np.abs(theta(window) - best) / [*window["std_errors"].values()])

    def miscalibration(self, predictions):
        """The most that a tenth of the events, in order of prediction, is off on average."""
        errors = (predictions - self.y)[np.argsort(predictions)]
        return max(abs(tenth.mean()) for tenth in np.array_split(errors, 10))


def stream(name, count, seed=0, doubles_at=None):
    """Correlated features in raw units. From `doubles_at`, the slope of x1 is twice as large."""
    kind, random = KINDS[name], np.random.default_rng(seed)
    z = (random.normal(size=(count, len(SLOPES))) + random.normal(size=(count, 1)) / 2) / 1.25**0.5
    eta = kind.intercept + kind.strength * z @ SLOPES
    if doubles_at:
        eta[doubles_at:] += kind.strength * SLOPES[0] * z[doubles_at:, 0]
    mean = means(kind.loss, eta)
    if kind.shape:
        mean *= random.gamma(kind.shape, 1 / kind.shape, count)
    y = random.poisson(mean) if kind.loss == "poisson" else random.binomial(1, mean)
    return Stream(kind.loss, z * SCALES + OFFSETS, y.astype(float))
