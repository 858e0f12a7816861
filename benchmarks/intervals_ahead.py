"""How often a 90% interval holds the label a day ahead, on the public streams."""

from benchmarks.measure import heading, row
from tests.support import datasets


def main():
    heading("stream", "coverage", "lowest hour of the day", "highest")
    for name in datasets.FORECASTS:
        data = datasets.stream(name)
        predicted = datasets.replayed(data, "--auto-terms", "--horizon=24h")
        hours = data.rows.time.dt.hour.to_numpy()
        by_hour = [data.where(hours == hour).coverage(predicted) for hour in range(24)]
        row(name, *(f"{c:.1%}" for c in (data.coverage(predicted), min(by_hour), max(by_hour))))


if __name__ == "__main__":
    main()
