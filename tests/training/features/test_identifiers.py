from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from modelkiln.models.common.errors import Invalid
from support.fits import dataset, train

ROWS = 200
rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "PassengerId": np.arange(ROWS) + 1,
        "seat": rng.permutation(ROWS) + 500,
        "family_id": np.arange(ROWS) // 8,
        "customer_id": np.arange(ROWS) // 25,
        "contact": [f"zq{i // 25}@example.org" for i in range(ROWS)],
        "name": [f"Miss Zq{i} Doe" for i in range(ROWS)],
        "ticket": [f"Zq {min(i, 150)}" for i in range(ROWS)],
        "employer": [f"Zq{i}" if i % 4 == 0 else "none" for i in range(ROWS)],
        "account": rng.choice(5000, ROWS, replace=False),
        "pay": rng.lognormal(size=ROWS),
        "age": rng.integers(20, 60, ROWS),
        "town": rng.choice(["Bonn", "Ulm"], ROWS),
    }
)
BLANK = ["PassengerId", "seat", "family_id", "customer_id", "contact", "name", "ticket"]
GENERATORS = {
    "bayesian_network": {},
    "gan": {"params": {"steps": 3}},
    "gaussian_mixture": {"params": {"components": 1}},
    "naive_bayes": {"target": "y", "test_size": 0},
}


def people():
    data = dataset(y=np.arange(ROWS) % 2, **PEOPLE)
    return replace(data, columns=[replace(c, type="text") if c.name == "name" else c for c in data.columns])


@pytest.mark.parametrize("algorithm", GENERATORS)
def test_no_generator_repeats_an_identifier_though_features_names_it(algorithm):
    model = train(people(), algorithm=algorithm, features=list(PEOPLE), **GENERATORS[algorithm])
    drawn = model.sample(3000)
    assert drawn[BLANK].replace("", None).isna().all(axis=None)
    assert set(drawn.employer) <= {"none", ""}
    for name in "account", "pay":  # these may be quantities, so they are drawn, but never a row's own
        assert drawn[name].between(PEOPLE[name].min(), PEOPLE[name].max()).all()
        assert not drawn[name].isin(PEOPLE[name]).any()
    assert not (drawn.account % 1).any()
    assert drawn.age.isin(PEOPLE.age).mean() > 0.9
    assert set(drawn.town) == {"Bonn", "Ulm"}
    told = {warning.column for warning in model.warnings if warning.code == "identifier_withheld"}
    assert told | {"name"} == {*BLANK, "employer"}


def test_a_model_that_only_generates_does_not_store_them_either():
    model = train(people(), algorithm="bayesian_network", features=["ticket", "seat", "town"])
    assert b"Zq" not in model.artifacts.onnx + model.artifacts.pickle
    assert model.sample(5).seat.isna().all()
    with pytest.raises(Invalid, match="'ticket', 'seat' identify single rows"):
        train(people(), algorithm="bayesian_network", features=["ticket", "seat"])
