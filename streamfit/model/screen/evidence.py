"""Whether a feature's unusual values are real, as their labels tell.

An event with an unusual feature has two predictions, the linear one and the imputed one. Its label
is evidence for the one that it is nearer to, and each feature keeps the sum of its evidence. So a
huge value is believed where huge values have been right before, and a code such as -999 is not.
"""

import math

from streamfit.model import loss, sgd
from streamfit.model.moments import start_of
from streamfit.model.screen import labels, ranges, repeats
from streamfit.model.screen.features import DOUBTFUL
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, load, total

CONVINCING = 8.0
"""This much evidence settles the matter, however far out a value is."""
MOST = 12.0
CARRIED = 6.0
"""What earlier labels can add to a prediction's log-odds: enough to believe 7.5 widths."""
ORDINARY_ERROR = 4.0**2
WILD_EXCESS = 10.0
FORETOLD = 0.05
"""A label that many widths outside its range is real only if θ foretold it to within this share."""
NEW_GROUND = 1000.0
"""In widths. A young model may have seen only the quiet part of a day."""
CERTAIN = 1e-9
"""Under a link, the variance of a prediction that leaves no doubt."""
FADE_EVERY = 256
KEPT = 0.95


@step
def is_believed(model: Model, work: Workspace) -> bool:
    """Whether to give the linear prediction, before the label is known."""
    found = work.suspects
    beyond_labels = ranges.excess(model, 0, found.linear)
    if beyond_labels > 1.0 + ranges.margin(model) + 2.0 * found.excess:
        return False  # A relation that holds would not take the labels farther than the features.
    log_odds = (
        min(found.log_odds, DOUBTFUL) if found.has_conflict and beyond_labels else found.log_odds
    )
    return log_odds + min(_so_far(model, work), CARRIED) > 0.0


@step
def _so_far(model: Model, work: Workspace) -> float:
    """The evidence on the blamed feature. That against it counts only for values like the last."""
    state, column = model.screen.evidence, work.suspects.blamed
    last, centre = state.last_bad[column], model.preconditioner.last_epoch[start_of(column)]
    is_alike = (work.row[column] - last) * (centre - last) < 0.5 * (centre - last) ** 2
    is_alike &= work.row[column] == last or ranges.excess(model, column, work.row[column]) > 0.0
    return state.log_odds[column] if is_alike else max(state.log_odds[column], 0.0)


@step
def is_real(model: Model, features: int, work: Workspace) -> bool:
    """Take the label's evidence, and say whether to learn the features as they are."""
    state, found, label = model.screen.evidence, work.suspects, work.row[0]
    noise, linear, imputed = model.level.mean_square, label - found.linear, label - found.imputed
    if found.is_stuck:
        # The level has followed the first of a stuck feature's values, so θ alone must judge them.
        noise, linear = model.sgd.error_scale, label - found.linear_theta
        imputed = label - found.imputed_theta
    column, noise = found.blamed, max(noise, ranges.least_noise(model))
    is_code = found.is_stuck or _is_code(model, column, work.row[column])
    fits = linear * linear < ORDINARY_ERROR * (noise + found.linear_variance)
    is_news = imputed * imputed > ORDINARY_ERROR * (noise + found.imputed_variance)
    gain = _loss(imputed, noise) - _loss(linear, noise)
    if work.link:
        # A link keeps even an absurd prediction near the labels, so only the likelihood can tell.
        gain = _log_likelihood_ratio(model, work)
        fits, is_news = gain > 0.0 or found.log_odds > DOUBTFUL, gain > CONVINCING
    is_excused = not is_code and _is_excused(model, fits, is_news, work)

    log_odds = _so_far(model, work) + (max(gain, 0.0) if is_excused else gain)
    log_odds = max(-MOST, min(log_odds, MOST))
    prior = max(min(found.log_odds, DOUBTFUL) if is_code else found.log_odds, -CONVINCING)
    is_shown = log_odds + prior > 0.0 and (fits or not labels.is_impossible(model, label))
    is_wild = ranges.excess(model, 0, label) > WILD_EXCESS + ranges.margin(model)
    is_foretold = gain > CONVINCING and abs(linear) < FORETOLD * abs(imputed)
    is_real = not found.is_stuck and (is_foretold or ((is_excused or is_shown) and not is_wild))
    is_real |= is_news and not is_code and _is_new_ground(model, work)
    # SGD cannot mend the slope of a feature that has no variance, so it must not meet such a value.
    is_unlearnable = is_theta_absurd(model, work) and not model.preconditioner.precision[column]
    is_real &= is_foretold or not is_unlearnable
    # A label that agrees with a certainty would agree with any value further out, too.
    is_certain = loss.variance(work.link, found.linear) < CERTAIN
    is_real &= not (is_certain and found.log_odds <= DOUBTFUL)
    for j in range(1, features + 1):
        if found.flags[j] == 1.0:
            state.log_odds[j] = log_odds
            state.last_bad[j] = state.last_bad[j] if is_real else work.row[j]
    if not is_real and not model.screen.run.length:
        state.runs[column] += 1.0
        state.errors[column] += imputed * (gain > 0.0 or not labels.is_impossible(model, label))
    may_explain = not (found.is_stuck or work.link)
    return is_real or (may_explain and _explains_more_than_its_slope(model, column, noise))


@step
def is_theta_absurd(model: Model, work: Workspace) -> bool:
    beyond_labels = ranges.excess(model, 0, work.suspects.linear_theta)
    return beyond_labels > WILD_EXCESS + ranges.margin(model)


@step
def _is_code(model: Model, column: int, value: float) -> bool:
    """Whether a value looks like one that stands for "no reading"."""
    is_dead = repeats.is_rare_zero(model, column, value) and ranges.excess(model, column, 0.0) > 1.0
    return is_dead or value == model.screen.evidence.last_bad[column]


@step
def _is_excused(model: Model, fits: bool, is_news: bool, work: Workspace) -> bool:
    """Whether θ may be at fault, and not the value. Unless such events are learned, it stays so.

    The label `fits` if θ's uncertainty explains the linear prediction's error. It `is_news` if it
    is far from the imputed prediction, which shows that something has really happened.
    """
    if work.suspects.log_odds <= DOUBTFUL:
        return fits and is_news
    is_young = model.screen.ranges.events < ranges.YOUTH
    return fits or is_young or (is_news and not labels.is_impossible(model, work.row[0]))


@step
def _is_new_ground(model: Model, work: Workspace) -> bool:
    """Whether label and features have left a young model's ranges together, as they do at dawn."""
    label, excess = work.row[0], ranges.excess(model, 0, work.row[0])
    is_near = excess > 0.0 and max(excess, work.suspects.excess) < NEW_GROUND
    is_young = model.screen.ranges.events < ranges.YOUTH
    return is_young and is_near and label != 0.0 and not _is_code(model, 0, label)


@step
def _loss(error: float, noise: float) -> float:
    """The negative log-likelihood under Student's t with four degrees of freedom."""
    return 2.5 * math.log1p(min(error * error / (4.0 * noise), 1e100))


@step
def _log_likelihood_ratio(model: Model, work: Workspace) -> float:
    link, found = work.link, work.suspects
    saved = loss.cost(link, work.label, found.imputed) - loss.cost(link, work.label, found.linear)
    guesswork = found.imputed_variance / loss.variance(link, found.imputed)
    return saved / (loss.cost_per_nat(link) * (sgd.dispersion(model) + guesswork))


@step
def _explains_more_than_its_slope(model: Model, column: int, noise: float) -> bool:
    """Whether a feature's unusual values say more about the labels than its usual ones do.

    So it may be with a 0 that means "off", beside readings near 100.
    """
    state, precision = model.screen.evidence, model.preconditioner.precision[column]
    slope = total(load(model.sgd.slopes, column * LANES) * model.sgd.shares)
    usual = (slope / precision) ** 2 if precision else 0.0
    events = min(model.steps, FADE_EVERY / (1.0 - KEPT))
    explained = state.errors[column] ** 2 / max(state.runs[column], 1.0)
    return state.runs[column] >= 3.0 and explained > ORDINARY_ERROR * noise + usual * events


@step
def fade(model: Model, features: int) -> None:
    """Let doubt pass, so that one wild value does not count against a feature for ever."""
    state = model.screen.evidence
    for j in range(features + 1):
        # The small terms keep these away from the subnormal numbers, which are slow.
        state.log_odds[j] = max(state.log_odds[j], state.log_odds[j] * KEPT * KEPT + 1e-9)
        state.bursts[j] = state.bursts[j] * KEPT + 1e-9
        state.runs[j] = state.runs[j] * KEPT + 1e-9
        state.errors[j] = state.errors[j] * KEPT + 1e-200
