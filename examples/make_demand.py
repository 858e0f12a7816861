"""Write demand.csv: made-up hourly orders of a delivery kitchen in Berlin.

Orders peak at lunch and dinner by the local clock, and come later on weekends and public holidays.
They are fewest in mild weather, and their general level wanders from week to week.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import holidays
import numpy as np

HOURS = 20 * 7 * 24

random = np.random.default_rng(0)
days_off = holidays.country_holidays("DE")
lines, weather, level = ["time,temperature,orders"], 0.0, 0.0
for number in range(HOURS):
    time = datetime(2024, 2, 5, tzinfo=UTC) + timedelta(hours=number)
    local = time.astimezone(ZoneInfo("Europe/Berlin"))
    weather = 0.98 * weather + random.normal(0, 0.9)
    level = 0.998 * level + random.normal(0, 0.008)
    temperature = 4 + 16 * number / HOURS + 4 * np.cos((local.hour - 15) * np.pi / 12) + weather
    is_off = local.weekday() >= 5 or local.date() in days_off
    meals = [(30, 14, 2.5), (75, 19.5, 2)] if is_off else [(60, 12, 1.2), (45, 19, 1.8)]
    usual = 3 + sum(
        peak * np.exp(-(((local.hour - at) / width) ** 2) / 2) for peak, at, width in meals
    )
    orders = random.poisson(usual * np.exp(level + 0.025 * abs(temperature - 16)))
    lines.append(f"{time:%Y-%m-%dT%H:%MZ},{temperature:.1f},{orders}")
Path(__file__).with_name("demand.csv").write_text("\n".join(lines) + "\n")
