"""A test set's labels, matched to the training set's."""

import pytest

from modelkiln.models.data.inputs.labels import class_indexes, conform_target
from support.files import read, refusal


def conformed(tested, trained, *, classes=True):
    test, train = (
        read("y,x\n" + "".join(f'"{label}",1\n' for label in labels)).column("y")
        for labels in (tested, trained)
    )
    column, warnings = conform_target(test, train, classes=classes)
    return column.values.tolist(), [warning.code for warning in warnings]


@pytest.mark.parametrize(
    ("tested", "trained", "values"),
    [
        (["<=50K.", ">50K."], ["<=50K", ">50K"], ["<=50K", ">50K"]),
        (["LOW", "very high", "new"], ["low", "VeryHigh"], ["low", "VeryHigh", "new"]),
        (["low"], ["low.", "high."], ["low."]),
        (["a.", "A."], ["a", "A"], ["a", "A"]),
        (["yes.", "no."], ["Yes", "No"], [1, 0]),
        (["Yes", "No"], ["yes", "no", "maybe"], ["yes", "no"]),
    ],
)
def test_labels_that_differ_in_spelling_alone_are_matched(tested, trained, values):
    assert conformed(tested, trained) == (values, ["respelled_labels"])


def test_labels_that_agree_are_left_alone():
    assert conformed(["a", "A", "c"], ["a", "A"]) == (["a", "A", "c"], [])
    assert conformed(["1.", "2."], [1, 2]) == ([1, 2], [])
    assert conformed([3.5], [1.5], classes=False) == ([3.5], [])


def test_a_label_with_two_matches_is_refused():
    with refusal("'LOW'", "'Low', 'low'"):
        conformed(["LOW", "high"], ["low", "Low", "high"])


@pytest.mark.parametrize(("tested", "trained"), [(["cat", "dog"], ["low", "high"]), ([2, 3], [0, 1])])
def test_a_test_set_with_no_known_label_is_refused(tested, trained):
    with refusal(repr(tested[0]), repr(trained[0])):
        conformed(tested, trained)


@pytest.mark.parametrize(
    ("cells", "classes", "indexes"),
    [
        (["LOW", "high.", "new", ""], ["high", "low"], [1, 0, 2, -1]),
        (["true", "false"], ["No", "Yes"], [1, 0]),
        ([0, 1, ""], ["yes", "no"], [1, 0, -1]),
        (["Yes", "No"], [False, True], [1, 0]),
        (["2.0", 7, 3], [2, 3], [0, 2, 1]),
        ([1, 2], ["1", "2", "x"], [0, 1]),
    ],
)
def test_labels_are_matched_to_a_versions_classes(cells, classes, indexes):
    column = read("y,x\n" + "".join(f"{cell},1\n" for cell in cells)).column("y")
    assert class_indexes(column, classes, "the file")[0].tolist() == indexes
