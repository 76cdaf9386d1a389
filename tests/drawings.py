"""Compare a figure's CSV file with a sample of what the figure draws."""

import io
import re

import numpy as np
import pandas as pd


def list_csv_faults(csv, drawn_series):
    """Each line must have its label's words and one of its coordinates in the file."""
    table = pd.read_csv(io.StringIO(csv))
    values = table.select_dtypes("number").to_numpy().ravel()
    faults = [f"column {name}" for name in table if re.fullmatch(r"\d+|Unnamed.*|index", name)]

    def is_in_table(coordinates):
        return all(np.isclose(values, value, rtol=1e-5, atol=0).any() for value in coordinates)

    for series in drawn_series:
        words = re.findall(r"[a-z]{3,}", re.sub(r"\$.*?\$", "", series["label"]).lower())
        faults += [f"word {word}" for word in words if word not in csv.lower()]
        if not (is_in_table(series["x"]) or is_in_table(series["y"])):
            faults.append(f"values of {series}")
    return faults
