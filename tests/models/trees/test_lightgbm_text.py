"""LightGBM's text, parsed and run as a `TreeEnsemble`, against LightGBM itself."""

import lightgbm
import numpy as np
import pytest

from modelkiln.models.artifact.runtime import Runtime
from modelkiln.models.common.errors import Invalid
from modelkiln.models.trees.forest import Forest, Tree
from modelkiln.models.trees.lightgbm_text import parse_lightgbm
from modelkiln.training.graph import Graph
from modelkiln.training.graph.trees import sum_of_leaves


def rows(seed, gapped):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(12, size=800), rng.integers(70, size=800), rng.normal(size=(800, 2)).round(1)]
    y = np.sin(7 * x[:, 0]) + np.sin(9 * x[:, 1]) + x[:, 2] - x[:, 3]
    x[:, :gapped][rng.random((800, gapped)) < 0.1] = np.nan
    return x, y


def fit(**settings):
    x, y = rows(0, gapped=3)
    settings |= {"verbosity": -1, "num_threads": 1, "min_data_per_group": 5, "cat_smooth": 1}
    y = np.digitize(y, [-1, 1]) if "num_class" in settings else y
    return lightgbm.train(settings, lightgbm.Dataset(x, y, categorical_feature=[0, 1]), 5)


def run(forest, x):
    graph = Graph()
    sums = sum_of_leaves(graph, graph.input("x", np.float64, x.shape[1]), forest)
    return Runtime(graph.finish({"sums": sums}).SerializeToString(), row_bytes=100).run({"x": x})["sums"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective": "multiclass", "num_class": 3},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"min_data_in_leaf": 800, "feature_pre_filter": False},
    ],
    ids=str,
)
def test_the_graph_gives_lightgbms_raw_scores(settings):
    booster, (x, _) = fit(**settings), rows(1, gapped=4)
    x[:2, :2] = [[-1, 500], [40, -3]]  # codes that training never saw
    expected = booster.predict(x, raw_score=True).reshape(len(x), -1)
    model = parse_lightgbm(booster.model_to_string())
    model.forest.check(4)
    for feature in model.zero_is_missing:
        x[x[:, feature] == 0, feature] = np.nan
    np.testing.assert_allclose(run(model.forest, x), expected, rtol=0, atol=1e-12)


def test_constant_trees_add_to_their_own_outputs():
    forest = Forest([Tree.constant(1.5), Tree.constant(2, output=1), Tree.constant(4)], outputs=2)
    assert run(forest, np.array([[-1], [np.nan]])).tolist() == [[5.5, 2]] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("end of trees", "", "cut off"),
        ("\nleaf_value=", "\nleaves=", "lacks 'leaf_value'"),
        ("\nthreshold=", "\nthreshold=x ", "other than numbers"),
        ("\nleaf_value=", "\nleaf_value=1 ", "differ in length"),
        ("\nsplit_feature=", "\nsplit_feature=9", "a column or an output"),
        ("\nleft_child=", "\nleft_child=9", "do not form a tree"),
    ],
)
def test_a_damaged_text_is_refused(old, new, message):
    with pytest.raises(Invalid, match=message):
        parse_lightgbm(fit().model_to_string().replace(old, new, 1)).forest.check(4)
