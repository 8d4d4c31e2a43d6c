"""The quick decoder and the schemas accept the same bodies, and give the same arrays."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modelkiln.models.artifact.manifest import Manifest
from modelkiln.models.artifact.signature import ImageInput, Input, Signature
from modelkiln.models.common.errors import KilnError
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.formats.json_text import parse_json
from modelkiln.models.inference.decoding import Reader
from modelkiln.service.inference import parsing
from modelkiln.service.inference.parsing import ARRAY_BYTES, fields_with_array
from modelkiln.service.inference.schemas import PredictRequest
from modelkiln.service.protocols.native import JsonRequest
from modelkiln.service.protocols.v2_tensors import fields_with_arrays

needs_simdjson = pytest.mark.skipif(not parsing.HAS_SIMDJSON, reason="pysimdjson is not installed")
LIMITS = Limits()
SIGNATURES = {
    "numbers": Signature(inputs=[Input(name=name, type="number") for name in "ab"]),
    "one number": Signature(inputs=[Input(name="a", type="number")]),
    "codes": Signature(
        inputs=[Input(name="a", type="category", categories=["1", "2.5"]), Input(name="b", type="boolean")]
    ),
    "images": Signature(image=ImageInput(shape=(2, 2, 1), pixel_range=(0, 255))),
}


def reader_of(name):
    return Reader(Manifest.model_construct(signature=SIGNATURES[name]), LIMITS)


def listed(items, **size):
    return st.lists(items, **size).map(lambda texts: f"[{','.join(texts)}]")


numbers = st.one_of(
    st.sampled_from(["0", "1", "-0", "-0.0", "2.5", "1.0", "1E2", "1e-400", str(2**53 + 1), str(2**64 - 1)]),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.integers(-(2**70), 2**70).map(str),
)
oddities = st.sampled_from(
    ["null", "true", '"1"', '"["', '"ab"', "{}", '{"a":1,"b":0}', "1e999", "NaN", "01"]
)
pairs = listed(numbers, min_size=2, max_size=2)
inputs = st.one_of(
    listed(pairs, max_size=4),
    listed(listed(numbers, max_size=4), max_size=4),
    listed(listed(pairs, min_size=2, max_size=2), max_size=3),
    listed(listed(numbers | oddities, min_size=2, max_size=2), max_size=3),
    st.recursive(numbers | oddities, lambda inner: listed(inner, max_size=3), max_leaves=10),
)
other_fields = st.sampled_from(
    ['"model":"n"', '"scores":true', '"scores":[1]', '"inputs":[[7,1]]', '"x":"["']
)


@st.composite
def bodies(draw):
    fields = ['"model":"m"', f'"inputs":{draw(inputs)}', *draw(st.lists(other_fields, max_size=1))]
    return f"{{{','.join(draw(st.permutations(fields)))}}}".encode()


def decoded(reader, body):
    return JsonRequest("predict", body, {}).decode(reader, inline=False)


def outcome(read):
    try:
        work = read()
    except KilnError as error:
        return type(error), error.detail
    return {"scores": "scores" in work.options, **work.batch}


@pytest.mark.parametrize("name", SIGNATURES)
@settings(max_examples=250)
@given(body=bodies())
@example(body=b'{"model":"m","inputs":[[1,0,1],[1]]}')
@example(body=b'{"model":"m","inputs":[[1,[0]],[1,0]]}')
@example(body=b'{"model":"m","inputs":[[[1,2],[]],[3,4]]}')
@example(body=b'{"model":"m","inputs":[[9007199254740993,1]]}')
@example(body=b'{"model":"m","inputs":[[1,2],[3,4]]}')
def test_both_ways_agree(name, body):
    def by_the_schema():
        request = PredictRequest.parse(parse_json(body, LIMITS))
        assert JsonRequest("predict", body, {}).reference(LIMITS, inline=False) == request.model
        return reader.rows(request, request.inputs)

    reader, body = reader_of(name), body.ljust(ARRAY_BYTES + 1)
    np.testing.assert_equal(outcome(lambda: decoded(reader, body)), outcome(by_the_schema))


@pytest.mark.parametrize(
    ("name", "shape", "taken"),
    [
        ("numbers", (3, 2), True),
        ("images", (3, 2, 2), True),
        ("images", (2, 2), False),
        ("codes", (3, 2), False),
    ],
)
def test_which_blocks_a_model_takes(name, shape, taken):
    assert reader_of(name).takes_block(np.zeros(shape)) == taken


def test_a_long_code_keeps_its_digits():
    work = decoded(
        reader_of("codes"), b'{"model":"m","inputs":[[9007199254740993,1]]}'.ljust(ARRAY_BYTES + 1)
    )
    assert work.batch["strings"].tolist() == [["9007199254740993"]]


@needs_simdjson
def test_a_block_of_numbers_takes_the_quick_way():
    fields = fields_with_array(b'{"inputs": [[[1, 2.5], [3, 4]]], "model": "m", "scores": true}', LIMITS)
    np.testing.assert_equal(fields, {"model": "m", "scores": True, "inputs": np.array([[[1, 2.5], [3, 4]]])})


def test_without_simdjson_a_block_is_read_the_usual_way(monkeypatch):
    monkeypatch.setattr(parsing, "HAS_SIMDJSON", False)
    monkeypatch.delattr(parsing, "simdjson", raising=False)
    body = b'{"model":"m","inputs":[[1,2],[3,4]]}'.ljust(ARRAY_BYTES + 1)
    assert JsonRequest("predict", body, {}).reference(LIMITS, inline=False) == "m"
    assert decoded(reader_of("numbers"), body).batch["numbers"].tolist() == [[1, 2], [3, 4]]
    assert fields_with_arrays(b'{"inputs":[{"shape":[1],"datatype":"FP64","data":[1]}]}') is None


@needs_simdjson
def test_the_shared_parser_is_free_again_after_any_body():
    first = fields_with_array(b'{"model": "m", "inputs": [[1, 2]]}', LIMITS)
    assert fields_with_array(b'{"model": "m", "inputs": [[1, 2], [null]]}', LIMITS) is None
    second = fields_with_array(b'{"model": "m", "inputs": [%s[3, 4]]}' % (b"[3, 4], " * 2000), LIMITS)
    assert (first["inputs"].tolist(), second["inputs"].tolist()) == ([[1, 2]], [[3, 4]] * 2001)
