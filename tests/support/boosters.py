"""A table on which to fit other libraries' boosters, and their files."""

import numpy as np
import pandas as pd


def customers(rows=400, seed=0):
    """A frame with gaps, fine differences, a boolean and categories of each kind, and its target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "monthly fee": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows).round(1)),
            "town": pd.Categorical(random.choice(["Mainz", " Bonn", "Ulm", "Trier", None], rows)),
            "since": 1.7e9 + 300 * random.integers(20, size=rows),
            "size": pd.Categorical(random.choice(["S", "M", "L"], rows), ["S", "M", "L"], ordered=True),
            "member": random.random(rows) < 0.5,
            "tariff": pd.Categorical(random.choice([-3, 10, 20, 500], rows)),
            "calls": random.poisson(1, rows).astype(float),
        }
    )
    y = frame["monthly fee"].fillna(2) + 2 * frame.town.isin(["Mainz", " Bonn"]) - frame.town.isna()
    y += (frame.since > 1.7e9 + 3000) * 1.0 + frame["size"].cat.codes / 2 + frame.member + (frame.calls == 0)
    return frame, (y + frame.tariff.isin([10, 500]) + random.normal(0, 0.2, rows)).to_numpy()


def as_rows(frame):
    """The frame as a request's `inputs`."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def file_of(model, kind="json"):
    """What `save_model` writes."""
    if hasattr(model, "booster_"):
        return model.booster_.model_to_string().encode()
    return bytes(model.get_booster().save_raw(kind))
