"""How often a 90% interval holds the label a day ahead, by hour of the day."""

from benchmarks.measure import heading, row
from tests.support import datasets


def main():
    heading("stream", "lowest hour", "highest hour")
    for name in datasets.FORECASTS:
        data = datasets.stream(name)
        predicted = datasets.replayed(data, "--auto-terms", "--horizon=24h")
        hours = data.rows.time.dt.hour.to_numpy()
        by_hour = [data.where(hours == hour).coverage(predicted) for hour in range(24)]
        row(name, f"{min(by_hour):.1%}", f"{max(by_hour):.1%}")


if __name__ == "__main__":
    main()
