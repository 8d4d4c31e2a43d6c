import numpy as np
import pytest

from modelkiln.models.common.errors import Unavailable
from modelkiln.models.dataset.storage import load_dataset, save_dataset, summarise
from modelkiln.models.dataset.table import DatasetSummary, HeldOutFolder, ReadAs
from support.files import cells, read, refusal
from support.service import npz

TABLE = ";x;town;paid;day\n0;1,5;Köln;yes;23/04/2026\n1;;NA;no;\n2;1,5;;no;24/04/2026\n"


@pytest.mark.parametrize(
    "file",
    [TABLE, npz(x=np.arange(18).reshape(2, 3, 3), y=["a", "b"]), npz(x=np.full((1, 2, 2), 0.5))],
    ids=type,
)
def test_a_dataset_comes_back_as_it_was_saved(file, tmp_path):
    dataset = read(file)
    dataset.read_as = ReadAs()  # which only the summary keeps
    save_dataset(dataset, tmp_path / "saved")
    loaded = load_dataset(tmp_path / "saved")
    assert (cells(loaded), summarise(loaded)) == (cells(dataset), summarise(dataset))
    assert (loaded.reading, loaded.pixel_range) == (dataset.reading, dataset.pixel_range)
    assert [column.spellings for column in loaded.columns] == [column.spellings for column in dataset.columns]
    np.testing.assert_array_equal(loaded.images, dataset.images, strict=True)


@pytest.mark.parametrize("kept", [slice(-1), slice(1, None), slice(40)])
def test_a_damaged_file_is_not_read(kept, tmp_path):
    save_dataset(read(TABLE), path := tmp_path / "saved")
    path.write_bytes(path.read_bytes()[kept])
    with refusal("Upload it again", kind=Unavailable):
        load_dataset(path)


def test_the_summary_counts_missing_and_distinct_values():
    counts = [(column.missing, column.distinct) for column in summarise(read(TABLE)).columns]
    assert counts == [(0, 3), (1, 1), (1, 2), (0, 2), (1, 2)]


@pytest.mark.parametrize(
    ("name", "identifier"),
    [(name, True) for name in ("", "id", "PassengerId", "user_id", "index", "Unnamed: 0", "Row No.", "#")]
    + [(name, False) for name in ("x", "day", "paid", "humid", "COVID", "price index", "instant")],
)
def test_a_counting_column_is_an_identifier_only_by_its_name(name, identifier):
    text = f"{name},y\n" + "".join(f"{row},0.5\n" for row in range(1, 30))
    assert summarise(read(text)).columns[0].identifier is identifier


def test_a_category_that_never_repeats_is_an_identifier():
    text = "code,kind\n" + "".join(f"c{row},k{row % 9}\n" for row in range(30))
    assert [column.identifier for column in summarise(read(text)).columns] == [True, False]


def test_a_test_folder_is_kept(tmp_path):
    dataset = read(TABLE)
    dataset.test_folder = HeldOutFolder("val", [0, 2])
    save_dataset(dataset, tmp_path / "saved")
    assert load_dataset(tmp_path / "saved").test_folder == HeldOutFolder("val", [0, 2])


def test_a_summary_from_the_first_release_opens():
    stored = {"kind": "table", "rows": 3, "columns": [], "image_shape": None, "label": None, "warnings": []}
    summary = DatasetSummary.model_validate(stored)
    assert (summary.read_as, summary.first_rows, summary.test_folder) == (None, [], None)
