"""The scripts that people write to learn from a CSV file.

python from_files.py NAME FILE
"""

import csv
import sys
from pathlib import Path


def river_script(path):
    from from_kafka import river_model

    model = river_model()
    with Path(path).open() as file:
        for row in csv.DictReader(file):
            x = {name: float(value) for name, value in row.items()}
            y = x.pop("y")
            model.predict_one(x)
            model.learn_one(x, y)


def pandas_sklearn(path):
    import pandas as pd
    from sklearn.linear_model import LinearRegression

    table = pd.read_csv(path)
    y = table.pop("y")
    LinearRegression().fit(table, y)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
