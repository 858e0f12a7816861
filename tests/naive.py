"""Slow and obvious versions of what the kernels do, to check them by."""

import numpy as np


def plain_sgd(x, y, rate, weights=None, l2=0.0, intercept=True, delay=1):
    """The textbook rule, with each label `delay` events late. Give predictions and the last θ."""
    theta, predictions = [0.0] * (1 + x.shape[1]), []

    def hypothesis(row):
        return theta[0] + sum(t * value for t, value in zip(theta[1:], row, strict=True))

    for i in range(len(y) + delay):
        if i >= delay:
            row, weight = x[i - delay], 1.0 if weights is None else weights[i - delay]
            error = weight * (hypothesis(row) - y[i - delay])
            theta[0] -= rate * error * intercept
            for j, value in enumerate(row, 1):
                theta[j] -= rate * (error * value + l2 * theta[j])
        if i < len(y):
            predictions.append(hypothesis(x[i]))
    return np.array(predictions), np.array(theta)


def least_squares(x, y, weights=None, l2=0.0, intercept=True):
    """A fresh solve on scaled columns: θ and its standard errors (intercept first), J and R²."""
    weights = np.ones(len(y)) if weights is None else weights
    centre = np.average(x, 0, weights) * intercept
    scale = np.sqrt(np.average((x - centre) ** 2, 0, weights))
    design = np.c_[np.ones((len(y), int(intercept))), (x - centre) / scale]
    to_units = np.diag(np.r_[[1.0] * intercept, 1 / scale])
    if intercept:
        to_units[0, 1:] = -centre / scale
    root = np.sqrt(weights)
    penalty = np.sqrt(l2 * weights.sum()) * to_units[int(intercept) :]
    stacked = np.r_[design * root[:, None], penalty]
    solution = np.linalg.lstsq(stacked, np.r_[y * root, np.zeros(len(penalty))])[0]
    squares = weights @ (y - design @ solution) ** 2
    noise = squares / (np.count_nonzero(weights) - design.shape[1])
    covariance = to_units @ np.linalg.inv(stacked.T @ stacked) @ to_units.T * noise
    total = weights @ (y - np.average(y, 0, weights) * intercept) ** 2
    return {
        "theta": to_units @ solution,
        "errors": np.sqrt(covariance.diagonal()),
        "cost": squares / (2 * weights.sum()),
        "r2": 1 - squares / total,
    }


def cost(predictions, y, weights=None):
    return np.average((predictions - y) ** 2, 0, weights) / 2
