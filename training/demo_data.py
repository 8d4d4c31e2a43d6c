"""The demo's files, from the data that scikit-learn bundles and some made-up sales."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits, load_iris


def write_demo_files(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    iris = load_iris(as_frame=True)
    table = iris.data.rename(columns=lambda name: name.removesuffix(" (cm)").replace(" ", "_"))
    table.assign(species=iris.target_names[iris.target]).to_csv(folder / "iris.csv", index=False)
    digits = load_digits()
    np.savez(folder / "digits.npz", x=digits.images, y=digits.target)
    seven = (digits.images[digits.target == 7][0] * 255 / 16).astype(np.uint8)
    Image.fromarray(seven).resize((64, 64), Image.Resampling.NEAREST).save(folder / "seven.png")
    _made_up_sales().to_csv(folder / "sales.csv", index=False)


def _made_up_sales() -> pd.DataFrame:
    """Half a year of daily sales in three shops, which are busiest on Saturdays."""
    days, rng = pd.date_range("2026-01-05", periods=182), np.random.default_rng(0)
    by_weekday = np.array([0.8, 0.85, 0.9, 1, 1.3, 1.6, 0.55])[days.day_of_week]
    shops = {
        "harbour": (120, 200),
        "station": (310, 330),
        "village": (60, 45),
    }  # the first level, and the last
    return pd.concat(
        pd.DataFrame(
            {"shop": shop, "day": days, "sold": rng.poisson(by_weekday * np.linspace(*levels, len(days)))}
        )
        for shop, levels in shops.items()
    )
