"""Running a command that gets SIGKILL at a chosen step.

A step is a change to a file, or the start or end of a send, flush or commit on Kafka. One process
does the imports, and forks for each run.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys

from tests.support.shared import ROOT

_FILE_EVENTS = {"os.link", "os.rename", "os.remove", "os.mkdir", "os.truncate"}


@contextlib.contextmanager
def killer():
    """Yields `run(step, *arguments)`, which says whether the command got as far as that step."""
    command = [sys.executable, "-m", "tests.support.killing"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, cwd=ROOT) as server:

        def run(step, *arguments):
            print(json.dumps([step, *map(str, arguments)]), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield run


def _run(fatal_step, arguments):
    from streamfit.kafka.transactions import Transactions
    from streamfit.state import folder
    from tests.support.commands import streamfit

    steps = itertools.count(1)

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def between_steps(function):
        def call(*arguments):
            step()
            result = function(*arguments)
            step()
            return result

        return call

    folder.sync = between_steps(folder.sync)
    for name in "send_records", "flush", "commit":
        setattr(Transactions, name, between_steps(getattr(Transactions, name)))
    sys.addaudithook(lambda event, _: event in _FILE_EVENTS and step())
    result = streamfit(*arguments)
    print(result.stderr if result.code else "", end="", file=sys.stderr, flush=True)
    return result.code


if __name__ == "__main__":
    import streamfit.cli.commands.copy
    import streamfit.cli.commands.state
    import streamfit.runtime.group.repair  # noqa: F401
    import tests.support.commands  # noqa: F401

    for line in sys.stdin:
        fatal_step, *arguments = json.loads(line)
        if not (child := os.fork()):
            try:
                os._exit(_run(fatal_step, arguments))
            finally:
                os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
