"""Forecasts a folder's train.csv with statsforecast at its defaults, and writes each model's answers as JSON.

It imports nothing of modelkiln, so that it runs in statsforecast's environment.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoETS, AutoTheta


def main(path, horizon, *seasons):
    folder, seasons, results = Path(path), list(map(int, seasons)), {}
    rows = pd.read_csv(folder / "train.csv")
    rows = pd.DataFrame({"unique_id": rows.series, "ds": rows.groupby("series").cumcount(), "y": rows.y})
    models = [AutoETS(season_length=seasons[0]), AutoTheta(season_length=seasons[0])]
    if len(seasons) > 1:
        models.append(MSTL(season_length=seasons))
    for model in models:
        start, name = time.process_time(), model.alias
        said = StatsForecast([model], freq=1).forecast(df=rows, h=int(horizon), level=[90])
        columns = {"prediction": name, "low": f"{name}-lo-90", "high": f"{name}-hi-90"}
        results[name] = {field: said[column].tolist() for field, column in columns.items()}
        results[name]["cpu_seconds"] = time.process_time() - start
    (folder / "peer.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
