"""The correct digits of `streamfit fit` on NIST's certified least-squares sets."""

import json
import math

from benchmarks import measure
from tests.support.shared import DATA


def digits(found, certified):
    """Of the worst value. The certificates have 15."""
    errors = (abs(a - b) / (abs(b) or 1) for a, b in zip(found, certified, strict=True))
    return f"{-math.log10(max(*errors, 1e-15)):.1f}"


def main():
    measure.heading("set", "coefficients", "standard errors")
    for name, known in json.loads((DATA / "nist/certified.json").read_text()).items():
        first = 1 if known["intercept"] is None else 0
        options = ["--json", *["--no-intercept"] * first]
        fit = measure.run(*measure.STREAMFIT, "fit", DATA / f"nist/{name}.csv", *options).summary
        theta = [fit["intercept"], *fit["coefficients"].values()]
        measure.row(
            name,
            digits(theta[first:], [known["intercept"], *known["coefficients"]][first:]),
            digits(list(fit["std_errors"].values())[first:], known["std_errors"]),
        )


if __name__ == "__main__":
    main()
