"""Explanations of trained models, and the background that they start from."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from modelkiln.models.common.errors import TooLarge
from modelkiln.models.common.settings import Settings
from modelkiln.models.explanation.background import RARE_CATEGORY, make_background
from modelkiln.models.explanation.players import MAX_WORDS, Text
from modelkiln.models.inference.options import PredictOptions
from modelkiln.models.inference.scorer_kinds import load_scorer
from modelkiln.models.store.records.registry import Files, Version
from modelkiln.service.inference import offloaded
from support.fits import dataset, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 12))


def scorer_of(model):
    version = Version("m", 1, model.artifacts.manifest, Files("", 0), model.promotion, None)
    return load_scorer(version, model.artifacts.onnx, Settings())


def ask(scorer, rows, **options):
    request = scorer.reader.rows(PredictOptions(model="m", **options), rows)
    output_set = scorer.output_set("predict", request)
    return scorer.result(output_set, request, *scorer.run([request], output_set))


def effects(explanation):
    return {reason["column"]: reason["effect"] for reason in explanation["reasons"]}


def total(explanation):
    return explanation["base"] + sum(each["effect"] for each in explanation["reasons"]) + explanation["other"]


@pytest.fixture(scope="module")
def wide():
    y = np.array(["a", "b", "c"])[(X[:, :3] + X[:, 3:4] * X[:, 4:7]).argmax(axis=1)]
    return scorer_of(train(dataset(X, y), algorithm="svm"))


def test_a_small_models_effects_are_the_shapley_values_of_its_graph():
    town = RANDOM.choice(["Ulm", "Bonn"], 400)
    y = np.where(X[:, 0] * X[:, 1] * np.where(town == "Ulm", 1, -1) + X[:, 2] > 0, "yes", "no")
    scorer, row = scorer_of(train(dataset(X[:, :3], y, town=town), algorithm="svm")), [1, -2, 0.5, "Ulm"]
    (found,) = ask(scorer, [row], explain=9).fields()["explanations"]
    expected = np.zeros(4)
    for order in permutations(range(4)):
        mixed = np.hstack([*scorer.explainer.background.values()])
        for column in order:
            before = ask(scorer, mixed.tolist()).tensors["probabilities"][:, 1].mean()
            mixed[:, column] = row[column]
            expected[column] += (
                ask(scorer, mixed.tolist()).tensors["probabilities"][:, 1].mean() - before
            ) / 24
    assert effects(found) == pytest.approx(
        dict(zip(["x0", "x1", "x2", "town"], expected, strict=True)), abs=1e-6
    )
    assert (found["of"], found["other"]) == ("yes", pytest.approx(0, abs=1e-6))


def test_reasons_count_towards_the_size_of_an_answer(wide, tmp_path):
    (onnx := tmp_path / "model").write_bytes(wide._onnx)

    def answer(reasons):
        request = wide.reader.rows(PredictOptions(model="m", explain=reasons), X[:10].tolist())
        task = offloaded.BulkTask(request, "predict", "text/csv", False, False, None, explains=True)
        return offloaded.answer(
            task, wide.version, onnx, Settings(max_answer_values=100), tmp_path / "answer"
        )

    assert answer(3).rows == 10
    with pytest.raises(TooLarge, match="at most 3 rows"):  # a label, 3 probabilities and 12 reasons each
        answer(1000)


def test_the_predicted_class_is_explained_alike_alone_and_in_a_batch(wide):
    answer = ask(wide, X[:5].tolist(), explain=3, costs={"c": 4}).fields()
    for i, found in enumerate(answer["explanations"]):
        (alone,) = ask(wide, [X[i].tolist()], explain=12, costs={"c": 4}).fields()["explanations"]
        assert (found["base"], found["reasons"]) == (alone["base"], alone["reasons"][:3])
        assert found["of"] == answer["predictions"][i]
        assert total(found) == pytest.approx(answer["probabilities"][i]["abc".index(found["of"])], abs=1e-12)
        assert alone["other"] == pytest.approx(0, abs=1e-6)


def test_too_much_work_is_refused_with_the_rows_that_fit(wide):
    with pytest.raises(TooLarge, match=r"at most \d+ rows"):
        wide.explainer.check_work({"numbers": X}, seconds=0.1)
    wide.explainer.check_work({"numbers": X[:2]}, seconds=0.1)


def test_each_of_several_targets_is_explained():
    model = train(dataset(X[:, :2], a=3 * X[:, 0], b=-X[:, 1]), algorithm="least_squares", target=["a", "b"])
    result = ask(scorer_of(model), [[2, 2]], explain=1)
    ((a, b),) = result.fields()["explanations"]
    assert (a["of"], effects(a)) == ("a", {"x0": pytest.approx(6, abs=0.4)})
    assert (b["of"], effects(b)) == ("b", {"x1": pytest.approx(-2, abs=0.2)})
    assert dict(result.columns())["reason_1_b"] == ["x1"]


def test_a_cluster_without_probabilities_is_explained_by_its_label():
    x = X[:, :2] + np.outer(np.arange(400) % 2, [50, 0])
    model = train(dataset(x), algorithm="kmeans", params={"clusters": 2}, preprocess={"scale": "none"})
    answer = ask(scorer_of(model), [[50, 0]], explain=2).fields()
    (found,) = answer["explanations"]
    assert (found["of"], total(found)) == (answer["predictions"][0], 1)
    assert effects(found) == pytest.approx({"x0": 0.5, "x1": 0}, abs=0.1)


def test_a_text_is_explained_by_its_words():
    spam = np.arange(200) % 2 == 0
    texts = [f"{'win a prize' if each else 'see you'} at the station" for each in spam]
    data = dataset(y=spam, note=texts)
    data.columns[0] = replace(data.columns[0], type="text")
    scorer = scorer_of(train(data, algorithm="logistic"))
    result = ask(scorer, [["A PRIZE, a prize! Hurry"], [None]], explain=3)
    found, blank = result.fields()["explanations"]
    assert [(each["column"], each["value"]) for each in found["reasons"]] == [
        ("note", "PRIZE"),
        ("note", "Hurry"),
    ]
    assert (found["reasons"][0]["effect"] > 0.1, found["reasons"][1]["effect"]) == (True, 0)
    assert (found["other"], blank["other"]) == pytest.approx((0, 0), abs=1e-6)
    columns = dict(result.columns())
    assert (columns["reason_1"], columns["reason_3"]) == (["note: PRIZE", "note"], [None, None])


def test_the_late_words_of_a_long_text_are_one_player():
    text = Text(" ".join(f"w{i}" for i in range(MAX_WORDS + 50)) + " W0")
    assert (len(text.words), text.words[-1]) == (MAX_WORDS + 1, None)
    assert text.with_only(np.arange(MAX_WORDS + 1)[None] == 0)[0].split() == ["w0", "W0"]


def background_of(**columns):
    rows = len(next(iter(columns.values())))
    model = train(dataset(y=np.arange(rows), **columns), algorithm="least_squares", test_size=0)
    table = model.signature.table.to_columns(
        make_background(model.artifacts.manifest, 32), lambda _, cells: cells
    )
    return {name: np.asarray(values) for name, values in table.items()}


def test_the_background_follows_each_columns_distribution():
    rng, n = np.random.default_rng(1), 3000
    columns = {
        "normal": rng.normal(5, 2, n),
        "skewed": rng.lognormal(size=n),
        "mostly_one": rng.random(n) < 0.95,
        "flag": (rng.random(n) < 0.25).astype(int),
        "stars": rng.choice([1, 2, 3, 4, 5], n, p=[0.05, 0.4, 0.15, 0.1, 0.3]),
        "gain": np.where(rng.random(n) < 0.8, 0, rng.uniform(200, 900, n)),
        "gaps": np.where(rng.random(n) < 0.25, np.nan, rng.random(n)),
    }
    found = background_of(town=rng.choice(["Ulm", "Bonn", ""], n, p=[0.5, 0.25, 0.25]), **columns)
    for name, values in columns.items():
        assert abs(np.nanmean(found[name]) - np.nanmean(values)) < 0.25 * np.nanstd(values), name
    assert (set(found["flag"]), set(found["stars"]) <= {1, 2, 3, 4, 5}) == ({0, 1}, True)
    shares = np.mean([found["gain"] == 0, np.isnan(found["gaps"]), found["town"] == "Ulm"], axis=1)
    assert shares == pytest.approx([0.8, 0.25, 0.5], abs=0.04)
    assert abs(np.corrcoef(found["normal"], found["skewed"])[0, 1]) < 0.2


def test_the_background_holds_nothing_that_few_rows_have():
    pay, bonus, debt = X[:20, 0] * 1000 + 50_000, np.full(20, np.nan), np.zeros(20)
    pay[0], bonus[:3], debt[0] = 987_654, [4321.75, 12, 13], 87_654
    found = background_of(pay=pay, bonus=bonus, debt=debt, town=["Ulm"] * 13 + ["Aach"] * 4 + list("xyz"))
    assert np.sort(pay)[3] < found["pay"].min() < found["pay"].max() < np.sort(pay)[-4]
    assert not np.isin(found["pay"], pay).any()
    assert np.isnan(found["bonus"]).all()
    assert (set(found["debt"]), set(found["town"])) == ({0}, {"Ulm", RARE_CATEGORY})
