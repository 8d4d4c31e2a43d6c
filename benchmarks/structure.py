"""How well the table generators keep a table, and how well `hankel` restores traces, through the service.

python benchmarks/structure.py [--titanic titanic.csv] [--generators bayesian_network gaussian_mixture]

The Titanic file has the columns of Kaggle's. Without it, only scikit-learn's breast cancer table is used.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd
from server import details, running_service, train
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

GENERATORS = "bayesian_network", "gaussian_mixture", "gan"
FIGURES = "column_similarity", "pair_similarity", "pair_similarity_unrelated", "copied", "copied_by_chance"
PASSENGERS = ["Survived", "Sex", "Pclass", "Age", "Fare", "SibSp", "Parch", "Embarked"]
LENGTH, NOISE, TRACES = 128, 0.1, 100


def learned_from(rows, test, target):
    """The ROC AUC, on real rows that no generator saw, of trees that learned from these rows."""
    both = pd.get_dummies(pd.concat([rows, test]).drop(columns=target))
    trees = HistGradientBoostingClassifier(max_depth=3, random_state=0).fit(both[: len(rows)], rows[target])
    return roc_auc_score(test[target], trees.predict_proba(both[len(rows) :])[:, 1])


def titanic_facts(rows):
    survived = rows.groupby("Sex").Survived.mean()
    return {
        "women survived": survived["female"],
        "men survived": survived["male"],
        "fare with class": rows.Fare.corr(rows.Pclass, method="spearman"),
        "fares of 0": (rows.Fare == 0).mean(),
        "ages missing": rows.Age.isna().mean(),
    }


def compare_generators(client, generators, table, target, facts=lambda rows: {}):
    real, test = train_test_split(table, test_size=0.3, random_state=0, stratify=table[target])
    results = {"real rows": {"auc": learned_from(real, test, target)} | facts(real)}
    for name in generators:
        fields = {"model": name, "algorithm": name, "promote": "always"}
        job = train(client, files={"file": ("table.csv", real.to_csv(index=False))}, data=fields)
        answer = client.post("/sample", json={"model": name, "n": 5000, "seed": 0}).raise_for_status()
        drawn, measured = pd.DataFrame(answer.json()["samples"]), details(client, job)
        results[name] = {"auc": learned_from(drawn, test, target)} | facts(drawn)
        results[name] |= {figure: measured[figure] for figure in FIGURES}
    print(pd.DataFrame(results).round(3).to_string(), end="\n\n", flush=True)


def compare_fillers(client):
    """Each trace is two waves of its own, with noise. The models are asked about new traces."""
    rng, times = np.random.default_rng(0), np.arange(LENGTH)
    frequencies, phases = rng.uniform(0.1, 2.5, (2 * TRACES, 2, 1)), rng.uniform(0, 7, (2 * TRACES, 2, 1))
    clean = np.sin(frequencies * times + phases).sum(axis=1)
    (known, asked), clean = np.split(clean + rng.normal(0, NOISE, clean.shape), 2), clean[TRACES:]
    np.savez(file := io.BytesIO(), x=known)
    for name, params in ("hankel", "{}"), ("low_rank", '{"components": 40}'):
        fields = {"model": name, "algorithm": name, "params": params}
        job = train(client, files={"file": ("traces.npz", file.getvalue())}, data=fields)
        print(f"{name} has {details(client, job)['components']} components")

    def by_model(name, x):
        body = {"model": name, "inputs": np.where(np.isnan(x), None, x).tolist(), "reconstruct": True}
        return np.array(client.post("/project", json=body).raise_for_status().json()["reconstructions"])

    cases = {
        "none missing": np.zeros(asked.shape, bool),
        "a third missing": rng.random(asked.shape) < 1 / 3,
        "30 in a row missing": np.tile((times >= 50) & (times < 80), (TRACES, 1)),
    }
    results = {}
    for case, gaps in cases.items():
        x, judged = np.where(gaps, np.nan, asked), gaps if gaps.any() else ~gaps
        restored = {name: by_model(name, x) for name in ("hankel", "low_rank")}
        restored["straight lines"] = pd.DataFrame(x).interpolate(axis=1, limit_direction="both").to_numpy()
        results[case] = {
            name: np.sqrt(np.mean((each - clean)[judged] ** 2)) for name, each in restored.items()
        }
    print(pd.DataFrame(results).round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--titanic", type=Path)
    parser.add_argument("--generators", nargs="+", choices=GENERATORS, default=GENERATORS)
    options = parser.parse_args()
    with running_service() as client:
        if options.titanic:
            passengers = pd.read_csv(options.titanic)[PASSENGERS]
            compare_generators(client, options.generators, passengers, "Survived", titanic_facts)
        compare_generators(client, options.generators, load_breast_cancer(as_frame=True).frame, "target")
        compare_fillers(client)


if __name__ == "__main__":
    main()
