"""The verdict on a labelled event, before it is learned.

Features that are not believed are learned as imputed, if the others tell them well enough. Else the
event is not learned, nor is one with a bad label. All these stay out of the intervals and the drift
detector too. The window takes every event as it is.
"""

from streamfit.model import interval, prediction
from streamfit.model.inputs import Job, Shared
from streamfit.model.screen import evidence, features, labels, ranges, repeats, runs
from streamfit.model.screen.state import BAD_FEATURES, BAD_LABEL, GOOD, IMPUTED
from streamfit.model.state import Model, PredictionRecord
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES

JUDGED_FROM = 10
GUESSWORK = 0.25
"""An event is learned as imputed if that adds less than this share to its error's variance."""


@step
def screen(
    model: Model, issued: PredictionRecord, job: Job, shared: Shared, work: Workspace
) -> tuple[int, bool]:
    """Give the verdict, and whether a burst has begun. The workspace is left fit for learning."""
    settings, state, verdict, is_burst = shared.settings, model.screen, GOOD, False
    work.suspects.skips_level = False
    state.run.times[model.events % LANES] = work.time
    if state.run.is_followed | state.run.is_label_dead:
        if state.run.is_followed:
            # Labels that are followed may well be true, so they count towards the coverage.
            interval.calibrate(model, issued, work)
        runs.set_aside(model, work.row[0])
        prediction.evaluate(model, work.record, False, settings.features, work)
    error = work.row[0] - work.record.value
    is_off = error * error > labels.CODE_ERROR * model.level.mean_square
    if is_off or work.suspects.blamed or state.repeats.may_be_stuck:
        verdict = _judge(model, job, shared, work)
    if verdict == GOOD:
        runs.note_good(model)
        ranges.learn(model, settings.features, work)
    else:
        is_burst = runs.note_bad(model, verdict, settings, work)
        if verdict == IMPUTED:
            ranges.stretch(model, 0, work.row[0], 1.0)  # Its label is learned as it is.
    repeats.learn(model, settings.features, work)
    if model.events % evidence.FADE_EVERY == 0:
        evidence.fade(model, settings.features)
    return verdict, is_burst


@step
def _judge(model: Model, job: Job, shared: Shared, work: Workspace) -> int:
    found, count = work.suspects, shared.settings.features
    is_new = min(model.steps, model.screen.ranges.events) < JUDGED_FROM
    if is_new or model.events <= model.screen.run.graced_until:
        if found.blamed:
            prediction.evaluate(model, work.record, False, count, work)
        return GOOD
    is_bad = _has_bad_features(model, job, shared, work)
    found.flags[0] = labels.is_bad(model, work.row[0] - work.record.value, count, work)
    if found.flags[0]:
        job.unusual[job.next * (count + 1)], found.expected[0] = 1, work.record.value
        found.blamed *= is_bad and found.log_odds <= 0.0
        return BAD_LABEL
    if not is_bad:
        found.skips_level = found.blamed > 0 and evidence.is_theta_absurd(model, work)
        return GOOD
    features.report(job, shared, work)
    guesswork = found.imputed_variance * (1.0 - model.level.damping.value) ** 2
    return IMPUTED if guesswork < GUESSWORK * model.level.mean_square else BAD_FEATURES


@step
def _has_bad_features(model: Model, job: Job, shared: Shared, work: Workspace) -> bool:
    """If it has, `work.record` becomes the imputed prediction, and otherwise the linear one."""
    found, count, label = work.suspects, shared.settings.features, work.row[0]
    ordinary, is_suspect = evidence.ORDINARY_ERROR * model.level.mean_square, found.blamed > 0
    # A label that is far off may be the sign of a bad feature that did not stand out by itself.
    is_off = (label - work.record.value) ** 2 > ordinary
    if is_off and not is_suspect and features.find(model, job, shared, True, work):
        prediction.compare(model, work.record, count, work)
        guesswork = evidence.ORDINARY_ERROR * found.imputed_variance
        is_suspect = (label - found.imputed) ** 2 < ordinary + guesswork
    is_bad = is_suspect and not evidence.is_real(model, count, work)
    if found.blamed:
        prediction.evaluate(model, work.record, is_bad, count, work)
    return is_bad
