"""`streamfit serve`: answer /predict from the last commit of a folder or a group."""

import contextlib
import functools
import logging
import sys
import threading

from streamfit.cli.session import decoder_for
from streamfit.config.kafka import KafkaOptions
from streamfit.config.web import WebOptions
from streamfit.errors import LostError, StoppedError, StreamfitError
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.replica import Replica
from streamfit.runtime.warm_up import warm_up
from streamfit.state.following import follower_of
from streamfit.web.quick_protocol import QuickProtocol
from streamfit.web.replica import application
from streamfit.web.server import listening

log = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0002
"""A request waits this long for the GIL, several times over, while a commit is being restored."""


def main(
    path: str, web: WebOptions, kafka: KafkaOptions, given: frozenset[str], stop: threading.Event
) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    replica = Replica(path, decoder_for)
    with contextlib.suppress(StoppedError), contextlib.ExitStack() as stack:
        try:
            follower = follower_of(path, kafka if "brokers" in given else None, stop)
        except LostError as error:
            raise StreamfitError(f"cannot start ({error}): check that Kafka is up") from None
        stack.callback(follower.close)
        routes = functools.partial(application, replica, web)
        url = stack.enter_context(listening(routes, web, QuickProtocol, "uvloop"))
        log.info("predictions at %s/predict and metrics at %s/metrics", url, url)
        warm_up(replica.service.health, stop, Transforms(), kafka=True)
        replica.follow(follower, stop)
