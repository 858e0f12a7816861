"""Where the service keeps its state, and what it puts out."""

import math
from dataclasses import dataclass

from streamfit.config import count_or_duration, option
from streamfit.errors import StreamfitError


@dataclass(frozen=True)
class SnapshotOptions:
    """Snapshots"""

    snapshot_mb: float = option(
        2000.0, metavar="MB", help="The cap on the earlier states that are kept. 0 keeps none."
    )

    def __post_init__(self) -> None:
        if not self.snapshot_mb >= 0:
            raise StreamfitError("--snapshot-mb must be 0 or more")

    @property
    def budget(self) -> float:
        return self.snapshot_mb * 1e6


@dataclass(frozen=True)
class StateOptions(SnapshotOptions):
    """State"""

    state: str | None = option(
        None, metavar="DIR", help="Where checkpoints live. run defaults to ./streamfit-state."
    )
    checkpoint_every: float = option(5.0, metavar="SECONDS", help="Time between checkpoints.")
    migrate: bool = option(False, help="Go on from a state that was made with other options.")
    unset: tuple[str, ...] = option(
        (), metavar="OPTION", help="Put a saved option, such as curve or fill, back to its default."
    )
    replay_dead_letters: bool = option(
        False, help="First learn those dead letters that are now valid, each once."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.checkpoint_every < math.inf:
            raise StreamfitError("--checkpoint-every must be a number of seconds, 0 or more")


@dataclass(frozen=True)
class PrintOptions:
    """Printing"""

    json: bool = option(False, help="Print the result as JSON on standard output.")


@dataclass(frozen=True)
class OutputOptions:
    """Outputs"""

    predictions: str | None = option(
        None, metavar="FILE.csv", help="Write each learned event's target and prediction."
    )
    dead_letters: str | None = option(
        None, metavar="FILE", help="Keep rejected events here, and not beside the state."
    )
    dead_letter_mb: float = option(
        100.0, metavar="MB", help="The cap on the dead-letter files. The newest letters are kept."
    )
    challenger: str | None = option(
        None, metavar="NAME", help="A River model to compare, such as tree.SGTRegressor."
    )

    def __post_init__(self) -> None:
        if not self.dead_letter_mb >= 0:
            raise StreamfitError("--dead-letter-mb must be 0 or more")


@dataclass(frozen=True)
class TopicOptions:
    """Output topics"""

    predictions_topic: str | None = option(None, metavar="TOPIC", help="Publish each prediction.")
    scores_topic: str | None = option(
        None, metavar="TOPIC", help="Publish each learned event's target, prediction and surprise."
    )
    dead_letter_topic: str | None = option(None, metavar="TOPIC", help="Publish rejected events.")
    models_topic: str | None = option(
        None, metavar="TOPIC", help="Publish each changed model at every checkpoint (compacted)."
    )


@dataclass(frozen=True)
class LabelOptions:
    """Late labels"""

    max_waiting: int = option(1_000_000, metavar="N", help="Events that may wait for their pair.")

    def __post_init__(self) -> None:
        if self.max_waiting < 1:
            raise StreamfitError("--max-waiting must be 1 or more")


@dataclass(frozen=True)
class RunOptions:
    """Run"""

    labels_topic: str | None = option(
        None, metavar="TOPIC", help="A second topic, of labels that --id joins to their features."
    )


@dataclass(frozen=True)
class ReplayOptions:
    """Replay"""

    speed: float | None = option(None, metavar="X", help="Pace the events at X times event time.")
    again: bool = option(False, help="Learn files that the state has already seen.")
    label_delay: str | None = option(
        None, metavar="N|DURATION", help="Hold each label back, to see the cost with late labels."
    )
    report: str | None = option(None, metavar="FILE.html", help="Write the dashboard as one file.")

    def __post_init__(self) -> None:
        if self.speed is not None and not self.speed > 0:
            raise StreamfitError("--speed must be above 0, such as 60 for an hour a minute")
        _ = self.delay

    @property
    def delay(self) -> tuple[int, int]:
        """The label delay as (events, milliseconds)."""
        return count_or_duration(self.label_delay or 0, "--label-delay")


@dataclass(frozen=True)
class DemoOptions:
    """Demo"""

    seconds: float | None = option(None, metavar="N", help="Stop after this long.")
    brokers: str | None = option(
        None, metavar="HOST:PORT,...", help="Use this Kafka, and not an embedded broker."
    )
    topic: str = option("streamfit-demo", metavar="TOPIC", help="The topic to feed.")
    feed_only: bool = option(False, help="Only feed --brokers, for another process to learn from.")

    def __post_init__(self) -> None:
        if self.feed_only and not self.brokers:
            raise StreamfitError("--feed-only needs --brokers: nobody else sees the embedded one")


@dataclass(frozen=True)
class InspectOptions:
    """Inspect"""

    pooled: bool = option(False, help="Merge the windows of all keys into one least-squares fit.")
    export: str | None = option(
        None, metavar="FILE.csv|FILE.parquet", help="Write every key's terms and level."
    )
