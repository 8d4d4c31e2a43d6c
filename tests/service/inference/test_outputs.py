"""The table of outputs, against the schemas and on made-up tensors."""

import numpy as np

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import Input, Signature
from modelkiln.models.inference.decoding import OUTPUT_OPTIONS, DecodedRequest
from modelkiln.models.inference.outputs import OUTPUTS, Result, options_for
from modelkiln.models.inference.outputs.rows import Samples
from modelkiln.service.inference.schemas import CONTRACTS


def test_the_schemas_and_the_table_have_the_same_options():
    assert {output.option for output in OUTPUTS if output.option} == OUTPUT_OPTIONS
    for output in OUTPUTS:
        assert output.option is None or output.option in CONTRACTS[output.route].request.model_fields


def test_naming_a_tensor_asks_for_its_option():
    assert options_for("predict", ["prediction", "probabilities"]) == set()
    assert options_for("predict", ["scores", "reconstruction_numbers"]) == {"scores"}
    assert options_for("project", ["scores", "reconstruction_numbers"]) == {"reconstruct"}


def test_a_withheld_boolean_is_blank_and_not_false():
    signature = Signature(inputs=[Input(name="vip", type="boolean")])
    manifest = Manifest.model_construct(signature=signature, classes=None)
    tensors = {"sample_numbers": np.array([[np.nan], [0.2], [0.9]])}
    result = Result("sample", "m", 1, manifest, DecodedRequest({}, seed=0), [Samples()], tensors)
    assert result.fields()["samples"] == [{"vip": None}, {"vip": False}, {"vip": True}]
    assert result.columns() == [("vip", [None, False, True])]
