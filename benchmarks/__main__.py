"""Run the benchmarks that take minutes at most, or those named: `make bench ARGS=alarms`."""

import subprocess
import sys

ALL = (
    "kafka_speed",
    "file_speed",
    "compare_speed",
    "library_speed",
    "service_speed",
    "group_speed",
    "terms_speed",
    "lags_speed",
    "accuracy",
    "terms",
    "intervals_ahead",
    "losses",
    "alarms",
    "nist",
)

for name in sys.argv[1:] or ALL:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
