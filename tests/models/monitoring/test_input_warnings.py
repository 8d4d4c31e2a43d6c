import numpy as np
import pytest

from modelkiln.models.artifact.signature import ImageInput, Input, Signature
from modelkiln.models.common.settings import Limits
from modelkiln.models.data.inputs.json import RowDecoder
from modelkiln.models.monitoring.input_warnings import InputChecker, contrast

MASS = Input(name="mass", type="number", range=(10, 20))
ISLAND = Input(name="island", type="category", categories=["", "Dream"])
NOTE = Input(name="note", type="text")
IMAGE = ImageInput(shape=(4, 4, 1), pixel_range=(0, 255), contrast=0.5)
LIGHT_ON_DARK = np.pad(np.full((2, 2), 255), 1)


def check(rows, *inputs, image=None):
    signature = Signature(inputs=list(inputs), image=image)
    return InputChecker(signature).check(RowDecoder(signature, Limits()).rows(rows))


def test_usual_rows_give_no_warning():
    assert check([[15, "Dream", "any"], [29, None, ""], [None, "Dream", ""]], MASS, ISLAND, NOTE) == []


@pytest.mark.parametrize(
    ("row", "code", "column", "words"),
    [
        ([31, "Dream"], "out_of_range", "mass", "row 1 (31, against 10 to 20)"),
        ([-1, "Dream"], "out_of_range", "mass", "-1"),
        ([0.015, "Dream"], "out_of_range", "mass", "0.015"),
        ([15, "Anvers"], "unseen_category", "island", "row 1: 'Anvers'."),
        ([None, None], "empty_row", None, "row 1"),
    ],
)
def test_an_unusual_row(row, code, column, words):
    (warning,) = check([[15, "Dream"], row], MASS, ISLAND)
    assert (warning.code, warning.column) == (code, column)
    assert words in warning.message


@pytest.mark.parametrize("column", [MASS, ISLAND, NOTE])
def test_an_empty_row_of_one_kind_of_input(column):
    assert [warning.code for warning in check([[None]], column)] == ["empty_row"]


def test_an_unseen_blank_is_called_a_blank():
    (warning,) = check([[15, None]], MASS, Input(name="island", type="category", categories=["Dream"]))
    assert "row 0: a blank." in warning.message


def test_contrast_is_the_inside_less_the_border():
    images = np.array([LIGHT_ON_DARK, 255 - LIGHT_ON_DARK, LIGHT_ON_DARK * 0])[..., None]
    assert contrast(images, IMAGE).tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("pixels", "codes"),
    [
        (LIGHT_ON_DARK, []),
        (LIGHT_ON_DARK * 0, []),
        (255 - LIGHT_ON_DARK, ["inverted_image"]),
        (LIGHT_ON_DARK * 257, ["out_of_range"]),
        (LIGHT_ON_DARK / 255, ["out_of_range"]),
        (LIGHT_ON_DARK / 16, ["out_of_range"]),
    ],
)
def test_images(pixels, codes):
    assert [warning.code for warning in check([pixels.tolist()], image=IMAGE)] == codes


@pytest.mark.parametrize(
    ("day", "warned"), [("2035-06-01", False), ("2001-01-01", True), ("9999-12-31", True)]
)
def test_a_date_that_only_moves_on_is_in_range(day, warned):
    january_2020 = Input(name="day", type="datetime", range=(1.577e9, 1.581e9))
    assert [warning.code for warning in check([[day]], january_2020)] == ["out_of_range"] * warned
