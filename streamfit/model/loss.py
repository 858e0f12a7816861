"""The losses: each has a link, a variance and a cost, and the learning loop needs nothing else.

A model's sum η = θ·x + effects + level is on the link's scale, and its prediction is the mean
μ = link⁻¹(η). Around η, any loss is nearly a weighted squared error: that of the *working
response* η + (y - μ)/V, with the curvature V as its weight. SGD, the window and the drift detector
are given those, and so do least squares whatever the loss. Under the identity link, the working
response is the label and V is 1. Huber's loss is the squared one with its errors clipped.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.events import Floats
from streamfit.native.jit import step

IDENTITY, LOGIT, LOG = range(3)


class Loss(NamedTuple):
    link: int
    clips_errors: bool
    cost_name: str


LOSSES = {
    "squared": Loss(IDENTITY, False, "cost"),
    "huber": Loss(IDENTITY, True, "cost"),
    "logistic": Loss(LOGIT, False, "log loss"),
    "poisson": Loss(LOG, False, "deviance"),
}
COST_NAMES = {name: loss.cost_name for name, loss in LOSSES.items()}

SUREST = 30.0
"""η counts up to this far from 0, so that no outcome is held to be impossible."""
LARGEST_LOG = 230.0
"""The logarithm of about the largest label."""
LEAST_MEAN = math.exp(-SUREST)
LARGEST_RESIDUAL = 50.0


@step
def mean(link: int, eta: float) -> float:
    """The inverse of the link."""
    if link == LOGIT:
        return 1.0 / (1.0 + math.exp(-max(-SUREST, min(eta, SUREST))))
    return math.exp(max(-SUREST, min(eta, LARGEST_LOG))) if link == LOG else eta


@step
def linked(link: int, mu: float) -> float:
    """The link: the η that has this mean."""
    if link == LOGIT:
        return math.log(mu / (1.0 - mu))
    return math.log(max(mu, LEAST_MEAN)) if link == LOG else mu


@step
def variance(link: int, mu: float) -> float:
    """Of a label with this mean, up to the dispersion. It is also the mean's slope in η."""
    if link == LOGIT:
        return mu * (1.0 - mu)
    return max(mu, LEAST_MEAN) if link == LOG else 1.0


@step
def cost(link: int, label: float, mu: float) -> float:
    """The log loss, the Poisson deviance, or half the squared error."""
    if link == LOGIT:
        return -math.log(
            abs(1.0 - label - mu)
        )  # A branch on the label would often be mispredicted.
    if link == LOG:
        return 2.0 * (mu - label + (label * math.log(label / variance(LOG, mu)) if label else 0.0))
    return (label - mu) ** 2 / 2


@step
def cost_per_nat(link: int) -> float:
    """A deviance is twice a negative log-likelihood."""
    return 2.0 if link == LOG else 1.0


@step
def linearise(link: int, label: float, mu: float, least_curvature: float) -> tuple[float, float]:
    """The working residual and its weight, whose product is always the gradient y - μ.

    Newton's (y - μ)/V is absurd for a label that was held to be nearly impossible. So the residual
    is bounded and the weight raised to match, which shortens a step but not where the steps lead.
    """
    curvature = max(variance(link, mu), least_curvature, abs(label - mu) / LARGEST_RESIDUAL)
    if link == LOG and label > 1.0:
        # A large count tells η well by itself, and the residual must stay near what it tells.
        told = math.log(label / variance(LOG, mu)) + LARGEST_RESIDUAL / label
        if told * curvature < label - mu and told * (label - mu) > 0.0:
            curvature = (label - mu) / told
    return (label - mu) / curvature, curvature


@step
def longest_step(link: int, label: float, eta: float) -> float:
    """The most that one label may move its own η: to about where it would be no surprise."""
    if link == LOGIT:
        return max(-eta if label else eta, 0.0) + 2.0
    return abs(math.log(max(label, 0.5)) - eta) + 1.0


@step
def miss(link: int, label: float, mu: float) -> float:
    """How far off a prediction was, on the link's scale, as far as one label can show it."""
    if link == LOGIT:
        return (label - mu) / (variance(LOGIT, mu) + 0.25)
    return math.log((label + 1.0) / (mu + 1.0)) if link == LOG else label - mu


def means(loss: str, etas: Floats) -> Floats:
    """`mean` for arrays, by the loss's name.

    >>> means("logistic", np.array([0.0])).item()
    0.5
    """
    link = LOSSES[loss].link
    if link == LOGIT:
        return 1.0 / (1.0 + np.exp(-np.clip(etas, -SUREST, SUREST)))
    return np.exp(np.clip(etas, -SUREST, LARGEST_LOG)) if link == LOG else etas


def costs(loss: str, labels: Floats, mus: Floats) -> Floats:
    """`cost` for arrays, by the loss's name."""
    link = LOSSES[loss].link
    if link == LOGIT:
        return -np.log(np.where(labels > 0, mus, 1.0 - mus))
    if link == LOG:
        ratios = np.where(labels > 0, labels / np.maximum(mus, LEAST_MEAN), 1.0)
        return 2.0 * (mus - labels + labels * np.log(ratios))
    return (labels - mus) ** 2 / 2
