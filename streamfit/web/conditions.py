"""Health, decided in one place for the page's banner, the reports and the alerts' metric.

A *condition* is something that holds just now and that a user should know. Every one that holds is
told, the gravest first.
"""

import math
import time
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np

from streamfit.decoding.paths import listed
from streamfit.events import Bools
from streamfit.runtime.history import History
from streamfit.runtime.intake import Rejects
from streamfit.runtime.service import Service
from streamfit.web import words
from streamfit.web.model_list import BASELINES, ModelList
from streamfit.web.words import counted

Tone = Literal["bad", "warning", "good", "note"]
_GRAVEST_FIRST: tuple[Tone, ...] = ("bad", "warning", "good", "note")

NAMES = (
    *("not_ready", "unsaved", "stalled", "lagging", "silent", "rejecting"),
    *("dropping_dead_letters", "labels_not_learned", "split_keys", "drift", "bad_values"),
    "paused",
    *(f"worse_than_{baseline}" for baseline in BASELINES),
)
"""The conditions that the metric has. The others only make sense to a reader."""

REJECTED_SHARE = 0.05
SILENT_SECONDS = 60
UNSAVED_SECONDS = 600
BACKLOG_SECONDS = 300
_REJECTING_SECONDS = _FAILED_COMMIT_SECONDS = 300
_DROPPED_LETTER_SECONDS, _OUTRANKED_SECONDS = 900, 3600
"""How long a condition holds after its last cause."""
_FINAL = "These are the final figures."
_BURSTS_ARE_NOT_LEARNED = "A short run of them is not learned. A lasting change would be."


class Condition(msgspec.Struct):
    name: str
    tone: Tone
    headline: str
    detail: str = ""
    count: int = 1
    """The models that it holds for, or 1 if it is about the process."""
    key: str | None = None
    """The worst of those."""
    alarm: dict[str, object] | None = None
    """Its alarm, which the page words, since only it knows the reader's time zone."""


def conditions(service: Service, models: ModelList, for_report: bool = False) -> list[Condition]:
    """A report tells of the whole run, and a live service of the present."""
    found = [*_of_the_run(service, models, for_report), *_of_the_input(service, for_report)]
    if not for_report:
        found += _of_the_process(service)
    found += [*_alarms(models, for_report), *_states(models, for_report)]
    if service.tasks.shares_keys and not service.tasks.by_id:
        detail = "The other workers of its group have them all. It takes over when one leaves."
        found.append(Condition("standby", "note", "This worker has no partition", detail))
    elif not models.column("events").any():
        found.append(Condition("waiting", "note", "Waiting for the first event"))
    elif models.young().all():
        detail = f"Alarms begin after a model’s first 1,000 events. {_quality(models)}"
        found.append(Condition("young", "note", "Too early to judge", detail.strip()))
    elif all(condition.tone == "note" for condition in found):
        whose = f": no active alarm in {counted(len(models), 'model')}" * models.keyed
        found.append(Condition("healthy", "good", f"Healthy{whose}", _quality(models)))
    found = _in_order(found)
    if service.health.ending == "finished" and not for_report:
        found.insert(0, Condition("ended", "note", "Finished", _FINAL))
    return found


def conditions_of_fit(
    target: str, fit: dict[str, Any], coefficients: list[dict[str, Any]], rejects: Rejects
) -> list[Condition]:
    """`fit` is what `fit --json` prints."""
    found = list(_rejecting(rejects, "", whole=True))
    if fit.get("converged") is False:
        found.append(Condition("unconverged", "warning", "The fit ended short of the minimum"))
    separating = []
    if separation := fit.get("separation"):
        separating, rows = separation["features"], counted(separation["rows"], "row")
        detail = f"No finite coefficient is best, so the fit leaves out the {rows} that it settles."
        headline = f"Separation by {listed(separating)}"
        found.append(Condition("separation", "warning", headline, detail))
    unestimated = (c["name"] for c in coefficients if c["sgd"] is None and not c["reference"])
    if names := [name for name in unestimated if name not in separating]:
        detail = "Each is constant, or follows from the other features, so the fit leaves it out."
        found.append(
            Condition("unidentified", "warning", f"Not identified: {listed(names)}", detail)
        )
    headline = f"{target}, fitted on {counted(fit['events'], 'row')}"
    return _in_order([*found, Condition("fitted", "note" if found else "good", headline)])


def conditions_of_comparison(result: dict[str, Any]) -> list[Condition]:
    """`result` is what `compare --json` prints."""
    tries, found = result["tries"], []
    for each in tries:
        if each["error"]:
            found.append(Condition("failed", "warning", f"{each['name']} failed", each["error"]))
        elif each["rejected"] > REJECTED_SHARE * (each["rejected"] + each["own"]["events"]):
            headline = f"{each['name']} rejected {counted(each['rejected'], 'event')}"
            found.append(Condition("rejecting", "warning", headline))
    if result["best"] is None:
        return [Condition("unranked", "warning", "No try could be scored"), *found]
    close = [each["name"] for each in tries if each["gap"] and each["gap"]["verdict"] != "worse"]
    after = f", after a warm-up of {result['warm_up']:,}" if result["warm_up"] else ""
    detail = f"On {counted(result['events'], 'event')}{after}."
    detail += f" It is not clearly better than {listed(close)}." if close else ""
    is_clear = not close and not found
    best = Condition("best", "good" if is_clear else "note", f"{result['best']} does best", detail)
    return [best, *found]


def _in_order(found: list[Condition]) -> list[Condition]:
    return sorted(found, key=lambda condition: _GRAVEST_FIRST.index(condition.tone))


def _rejecting(rejects: Rejects, ignored: str, whole: bool) -> Iterator[Condition]:
    """`whole` says that these are all of a run's, and not just the latest."""
    if rejects.share <= REJECTED_SHARE:
        return
    share, counts = words.percent(rejects.share), f"{rejects.rejected:,} of"
    if whole:
        headline = f"{share} of the events were rejected"
        detail = f"{counts} {rejects.messages:,}"
    else:
        headline = f"Events are being rejected: {share} just now"
        detail = f"{counts} the last {rejects.messages:,}"
    detail += f". The commonest cause: {rejects.cause}."
    detail += f" Fields that come and are ignored: {ignored}." if ignored else ""
    yield Condition("rejecting", "bad" if rejects.share > 0.5 else "warning", headline, detail)


def _of_the_run(service: Service, models: ModelList, for_report: bool) -> Iterator[Condition]:
    if for_report and service.health.ending == "stopped":
        learned = counted(service.counters.outcomes["learned"], "event")
        detail = f"A signal ended the replay after {learned}, so the rest of the input is missing."
        yield Condition("stopped", "warning", "Stopped early", detail)
    if time.time() - service.tasks.outranked_at < _OUTRANKED_SECONDS:
        headline = f"Events are being split: {counted(models.split_keys, 'key')}"
        detail = (
            "Such a key comes in several partitions, and has a model in each. The one with the"
            " most events answers. Check that all producers partition alike."
        )
        yield Condition("split_keys", "warning", headline, detail)


def _of_the_input(service: Service, whole: bool) -> Iterator[Condition]:
    if history := service.history:
        intake = history.intake
        rejects = intake.all_rejects() if whole else intake.present_rejects()
        for condition in _rejecting(rejects, intake.ignored, whole):
            if not whole and _silence(service, history) > _REJECTING_SECONDS:
                # The bad end of a stream that has dried up must not hold an alert for ever.
                share = words.percent(rejects.share)
                condition.headline = f"{share} of the last events were rejected"
                condition.name, condition.tone = "rejected", "warning"
            yield condition
    labels = service.counters.labels
    why = labels.closing_message(service.counters.outcomes["learned"]) if whole else labels.advice()
    if why:
        headline = "Labels were not learned" if whole else "Labels are not being learned"
        yield Condition("labels_not_learned", "warning", headline, words.sentence(why))


def _of_the_process(service: Service) -> Iterator[Condition]:
    if service.health.ending == "stopped":
        yield Condition("ended", "warning", "Stopped", f"A signal ended the process. {_FINAL}")
    if service.health.ending:
        return
    if problem := service.health.stall() or service.unready():
        yield Condition("not_ready", "bad", "Not ready", words.sentence(problem))
    now, commits = time.time(), service.commits
    age = now - (commits.current_at or now)
    saved = f"It was last saved {words.duration(age)} ago. " * bool(commits.current_at)
    if age > UNSAVED_SECONDS:
        yield Condition("unsaved", "bad", "The state is not being saved", f"{saved}See the log.")
    elif (since := now - commits.failed_at) < _FAILED_COMMIT_SECONDS:
        headline = f"Saving the state failed {words.duration(since)} ago"
        yield Condition("unsaved", "bad", headline, f"{saved}See the log.")
    if now - service.counters.letter_dropped_at < _DROPPED_LETTER_SECONDS:
        yield Condition("dropping_dead_letters", "warning", "Not all rejected events are kept")
    if service.history and service.tasks.by_id:
        yield from _of_the_stream(service, service.history)


def _silence(service: Service, history: History) -> float:
    """Seconds since the last message, good or bad, whichever process read it."""
    times = (task.state.history.journal.last_message_at for task in service.tasks)
    return time.time() - max(filter(None, times), default=history.started)


def _of_the_stream(service: Service, history: History) -> Iterator[Condition]:
    silence, lag = _silence(service, history), sum(service.tasks.lag().values())
    if silence > SILENT_SECONDS:
        headline = f"No event for {words.duration(silence)}"
        if lag:
            yield Condition("stalled", "bad", headline, f"Yet {lag:,} offsets are waiting.")
        else:
            yield Condition("silent", "warning", headline, "The figures are as of the last one.")
    # In seconds of work, so that one rule suits slow and fast topics.
    elif (rate := history.intake.steady_rate()) and lag / rate > BACKLOG_SECONDS:
        headline = f"The backlog is {words.duration(lag / rate)} of work"
        yield Condition("lagging", "warning", headline, f"{lag:,} offsets are waiting.")


def _alarms(models: ModelList, for_report: bool) -> Iterator[Condition]:
    """A burst is no drift: the relation holds, and the model has kept it."""
    states = models.states()
    for name, title in ("drift", "Drift"), ("bad_values", "Bad values"):
        if states[name].any():
            row, condition = _for_some(models, states[name], name, "bad", title)
            is_burst = name == "bad_values"
            alarms = (a for a in models.alarms(row) if (a["kind"] == "burst") == is_burst)
            condition.alarm = next(alarms, None)
            condition.detail = _BURSTS_ARE_NOT_LEARNED if is_burst else _quality(models)
            yield condition
    count = int(models.column("alarm_count").sum())
    if for_report and count > sum(states[name].sum() for name in ("drift", "bad_values")):
        events = counted(int(models.column("events").sum()), "event")
        earlier = Condition("alarms", "warning", f"{counted(count, 'alarm')} in {events}")
        if not models.active.any() and (latest := models.latest_alarms(1)):
            earlier.key, earlier.alarm = latest[0]["key"], latest[0]
        yield earlier


def _states(models: ModelList, for_report: bool) -> Iterator[Condition]:
    states = models.states()
    for baseline, (column, doing) in BASELINES.items():
        if (worse := states[name := f"worse_than_{baseline}"]).any():
            row, condition = _for_some(models, worse, name, "warning", f"Worse than {doing}")
            own, other = (models.column(each)[row] for each in ("running_cost", column))
            comparison = words.comparison(models.loss, own, other)
            condition.detail = words.sentence(f"{doing} does better: {comparison}")
            yield condition
    if states["costly"].any():
        # Some keys may always be harder to predict, which must not keep a service amber.
        tone: Tone = "warning" if for_report else "note"
        row, condition = _for_some(models, states["costly"], "costly", tone, "Far higher costs")
        cost = words.number(models.column("running_cost")[row])
        usual = words.number(float(np.nanmedian(models.column("running_cost"))))
        condition.detail = f"Its running cost is {cost}, and the median is {usual}."
        yield condition
    if states["paused"].any():
        _, condition = _for_some(models, states["paused"], "paused", "warning", "Paused")
        condition.detail = "A paused model predicts and is scored, but learns nothing."
        yield condition
    if states["constant"].any():
        yield _for_some(models, states["constant"], "constant", "note", "The target is constant")[1]


def _for_some(
    models: ModelList, some: Bools, name: str, tone: Tone, title: str
) -> tuple[int, Condition]:
    """A condition of some models, and the row of the worst."""
    rows = np.flatnonzero(some)
    row = int(rows[np.nan_to_num(models.relative_cost()[rows]).argmax()])
    whose = f" in {len(rows):,} of {counted(len(models), 'model')}" * models.keyed
    return row, Condition(name, tone, title + whose, count=len(rows), key=models.keys[row])


def _quality(models: ModelList) -> str:
    """The only model beside the baseline that is hardest to beat."""
    if models.keyed or not 0 < models.relative_cost()[0] < math.inf:
        return ""
    costs = ((models.column(column)[0], doing) for column, doing in BASELINES.values())
    other, doing = min(each for each in costs if math.isfinite(each[0]))
    own = models.column("running_cost")[0]
    return words.sentence(f"{words.comparison(models.loss, own, other)} for {doing}")
