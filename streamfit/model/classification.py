"""Accuracy, AUC and calibration of yes/no predictions, from one histogram of the probabilities.

Its bins are twentieths from 0.1 to 0.9, and halve in width towards each end, where the predictions
of a rare outcome lie. Each holds the weight of either outcome, and the sum of its predictions.
"""

from typing import Any

from streamfit.events import Floats
from streamfit.model.state import Score
from streamfit.native.jit import step

NO, YES, NO_SUM, YES_SUM = range(4)
BINS, TAIL = 36, 10
"""All the bins, and those in the first tenth or the last."""


@step
def record(score: Score, label: float, probability: float, weight: float) -> None:
    place = TAIL - 2 + int(probability * 20)
    if not 0.1 <= probability < 0.9:
        place, edge = TAIL - 1, 0.05
        while place and min(probability, 1.0 - probability) < edge:
            place, edge = place - 1, edge / 2
        place = place if probability < 0.5 else BINS - 1 - place
    sums = score.histogram + (4 * place + (label > 0.0))
    sums[NO] += weight
    sums[NO_SUM] += weight * probability


@step
def figures(score: Score) -> tuple[float, float, float]:
    """The accuracy, the AUC and the calibration error. They are NaN for other losses."""
    nos = yeses = right = ordered = excess = error = 0.0
    for place in range(score.bins):
        sums = score.histogram + 4 * place
        right += sums[YES if 2 * place >= BINS else NO]
        ordered += sums[YES] * nos
        if sums[NO] and sums[YES]:
            # Within a bin, the chance that a pair is in order follows from the gap of the means.
            gap = (sums[YES_SUM] / sums[YES] - sums[NO_SUM] / sums[NO]) / _width(place)
            ordered += sums[YES] * sums[NO] * max(0.0, min(0.5 + gap, 1.0))
        nos, yeses = nos + sums[NO], yeses + sums[YES]
        excess += sums[NO_SUM] + sums[YES_SUM] - sums[YES]
        ends_tenth = TAIL <= place + 1 <= BINS - TAIL and place % 2 == 1
        if ends_tenth or place == BINS - 1:
            excess, error = 0.0, error + abs(excess)
    return right / (nos + yeses), ordered / (nos * yeses), error / (nos + yeses)


@step
def _width(place: int) -> float:
    from_end = min(place, BINS - 1 - place)
    return 0.05 / (1 << max(TAIL - 1 - max(from_end, 1), 0))


def calibration(histogram: Floats) -> list[dict[str, Any]]:
    """The points of a reliability diagram: one for each tenth that has had a prediction."""
    if not histogram.size:
        return []
    middle = histogram[TAIL:-TAIL].reshape(8, 2, 4).sum(1)
    tenths = [histogram[:TAIL].sum(0), *middle, histogram[-TAIL:].sum(0)]
    return [
        {
            "low": tenth / 10,
            "high": (tenth + 1) / 10,
            "events": no + yes,
            "predicted": (no_sum + yes_sum) / (no + yes),
            "observed": yes / (no + yes),
        }
        for tenth, (no, yes, no_sum, yes_sum) in enumerate(sums.tolist() for sums in tenths)
        if no + yes
    ]
