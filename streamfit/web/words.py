"""Numbers in sentences. The page's own script words them alike."""

import math

from streamfit.model.loss import IDENTITY, LOSSES


def is_squared(loss: str) -> bool:
    """Whether its cost is that of squared errors, as that of Huber's loss is too."""
    return LOSSES[loss].link == IDENTITY


def cost_name(loss: str) -> str:
    return "half the mean squared error" if is_squared(loss) else LOSSES[loss].cost_name


def comparison(loss: str, own: float, other: float) -> str:
    """A model's running cost beside a baseline's.

    >>> comparison("squared", 72.0, 3200.0)
    'the latest predictions are off by about 12, against 80'
    """
    are = f"have a {cost_name(loss)} of"
    if is_squared(loss):
        are, own, other = "are off by about", math.sqrt(2 * own), math.sqrt(2 * other)
    return f"the latest predictions {are} {number(own)}, against {number(other)}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= value < 1e9 else f"{value:.3g}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    """Nearly all is never rounded to all.

    >>> [percent(share) for share in (0.0532, 0.9, 0.9999, 1.0)]
    ['5.3%', '90%', '99.9%', '100%']
    """
    if 0.99 < share < 1:
        return f"{math.floor(share * 1000) / 10}%"
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def duration(seconds: float) -> str:
    units = (86400, "days"), (3600, "h"), (60, "min")
    length, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds / length:,.0f} {unit}"
