"""A manifest from a later release is read as far as it is known, unless its format is another."""

import json

import pytest

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.read_options import ReadOptions
from modelkiln.models.common.errors import Conflict, Invalid

TENSOR = {"name": "x", "dtype": "float32", "row_shape": [1]}
COMMON = {
    "format_version": 1,
    "algorithm": "least_squares",
    "task": "regression",
    "operations": ["predict"],
    "params": {},
    "signature": {
        "inputs": [{"name": "x", "type": "number"}],
        "reading": {"options": {"delimiter": ";"}, "notations": {"x": {"bounds": True}}},
    },
    **dict.fromkeys(["target", "classes", "sampler", "example", "parity", "lineage"]),
    "row_bytes": 8,
    "metrics": {"train": {}, "test": None, "baseline": None},
    "details": {},
}
TRAINED = COMMON | {
    "sampler": {"noise": 2, "class_shares": None},
    "calibration": {"rows": 1, "misses": [0.5]},
    "profile": {"rows": 1, "columns": [{"counts": [0, 0]}]},
    "census": {"common": {}, "sparse": []},
    "warnings": [{"code": "approximate", "message": "It is."}],
}
IMAGES = COMMON | {"signature": {"image": {"shape": [2, 2, 1], "pixel_range": [0, 1]}}}
IMPORTED = COMMON | {
    "foreign": {
        "inputs": [TENSOR | {"trial_shape": [1], "trial_values": [1]}],
        "outputs": [TENSOR | {"role": "prediction"}],
        "batch": None,
        "independent": True,
        "steady": True,
    }
}


def with_new_fields(value):
    """Add a field to every object that has fields. The keys of `notations` are columns."""
    if isinstance(value, list):
        return [with_new_fields(each) for each in value]
    if not (isinstance(value, dict) and value):
        return value
    fields = {name: with_new_fields(each) for name, each in value.items()}
    return fields if "x" in value else fields | {"added_later": [1]}


@pytest.mark.parametrize("stored", [TRAINED, IMAGES, IMPORTED], ids=["trained", "images", "imported"])
def test_unknown_fields_are_ignored_at_every_depth(stored):
    later = json.dumps(with_new_fields(stored))
    assert Manifest.model_validate_json(later) == Manifest(**json.loads(later)) == Manifest.parse(stored)


def test_an_imported_graph_keeps_its_stored_name():
    manifest = Manifest.parse(IMPORTED)
    assert manifest.imported.steady
    assert manifest.model_dump()["foreign"] == manifest.imported.model_dump()
    assert Manifest.model_validate_json(manifest.model_dump_json()) == manifest


def test_another_format_is_refused_before_its_fields_are_read():
    with pytest.raises(Conflict, match=r"`format_version` 99.*reads up to \d\. Upgrade"):
        Manifest.parse({"format_version": 99, "signature": "redefined"})


def test_a_users_unknown_option_is_still_refused():
    with pytest.raises(Invalid, match="Unknown field"):
        ReadOptions.parse({"delimitter": ";"})
