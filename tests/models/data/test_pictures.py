"""Picture files, and zips of them."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from modelkiln.models.data.images import files  # noqa: F401  (teaches Pillow to write HEIC)
from support.files import cells, picture, read, refusal, score, signature_of, types, warned, zipped
from support.service import npz

# Dark in the top left corner alone, so that any turn or flip shows.
PIXELS = np.full((16, 24), 255, np.uint8)
PIXELS[:8, :8] = 0
PIXELS[8:, 16:] = 136
PAGE = Image.fromarray(PIXELS)
PNG = picture(PAGE)


def turned(format, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(PAGE.rotate(90, expand=True), format, exif=exif.tobytes(), **options)


SAVED = {
    **{format: picture(PAGE, format) for format in ("PNG", "GIF", "BMP", "TIFF", "PPM")},
    **{format: picture(PAGE.convert("RGB"), format, quality=100) for format in ("JPEG", "WEBP", "HEIF")},
    **{f"turned {format}": turned(format, quality=100) for format in ("JPEG", "PNG", "WEBP", "HEIF")},
    "turned TIFF": turned("TIFF"),
    **{
        f"16-bit {kind}": picture(Image.fromarray(PIXELS * np.uint16(257)), kind)
        for kind in ("PNG", "TIFF", "PPM")
    },
    "palette": picture(PAGE.convert("RGB").quantize()),
    "palette with a clear colour": picture(
        Image.fromarray(PIXELS // 255 * 10 + PIXELS % 255), transparency=10
    ),
    "CMYK": picture(PAGE.convert("CMYK"), "JPEG", quality=100),
    "float": picture(Image.fromarray(PIXELS / np.float32(255)), "TIFF"),
    "ink on nothing": picture(Image.merge("LA", [Image.new("L", PAGE.size), ImageOps.invert(PAGE)])),
    "text PGM": b"P2\n# made by hand\n24 16\n15\n" + " ".join(map(str, PIXELS.ravel() // 17)).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_picture_reads_as_a_viewer_shows_it(way):
    trained = read(zipped({"a/1": SAVED[way]})).images
    scored = np.array(score(signature_of(read(zipped({"a/1.png": PNG}))), SAVED[way])["images"])
    for images in trained, scored:
        np.testing.assert_allclose(images[0, ..., 0], PIXELS, atol=4)


def test_white_strokes_on_nothing_stay_visible():
    strokes = Image.merge("LA", [Image.new("L", PAGE.size, 255), PAGE])
    np.testing.assert_array_equal(read(zipped({"1.png": picture(strokes)})).images[0, ..., 0], PIXELS)


def test_a_picture_is_scored_in_the_size_and_units_of_the_training_arrays():
    signature = signature_of(read(npz(x=np.full((2, 2, 3), 16))))
    images = score(signature, picture(Image.new("RGB", (50, 40), "white")), picture(np.zeros((7, 7))))[
        "images"
    ]
    assert images == [[[[16]] * 3] * 2, [[[0]] * 3] * 2]


@pytest.mark.parametrize(
    "names",
    [
        ["cat/1.png", "dog/1.png"],
        ["pets/all/cat/1.png", "pets/all/dog/indoors/1.png"],
        ["pets\\cat\\1.png", "pets\\dog\\1.png"],
        ["test/cat/1.png", "train/dog/1.png"],
        ["../../cat/1.png", "/dog/1.png"],
    ],
)
def test_folders_are_classes(names):
    strays = dict.fromkeys([".DS_Store", "__MACOSX/cat/._1.png", "cat/Thumbs.db"], b"\0\0")
    dataset = read(zipped(dict.fromkeys(names, PNG) | strays))
    assert (cells(dataset), dataset.label, dataset.warnings) == ({"label": ["cat", "dog"]}, "label", [])


def test_numbered_folders_are_classes_too():
    assert cells(read(zipped({"10/a.png": PNG, "2/a.png": PNG}))) == {"label": ["2", "10"]}


@pytest.mark.parametrize(
    ("listed", "label", "columns"),
    [
        ("file,x,y\na.png,1,2.5\nb.png,3,4\n", ["x", "y"], {"x": [1, 3], "y": [2.5, 4]}),
        (",file,x,note,y\n0,a.png,1,ok,2\n1,b.png,3,no,4\n", ["x", "y"], {"x": [1, 3], "y": [2, 4]}),
        ("a;1;2,5\nb;3;4\n", ["label_1", "label_2"], {"label_1": [1, 3], "label_2": [2.5, 4]}),
        ("file,class,n\na.png,1,5\nb.png,0,4\n", "label", {"label": [1, 0], "n": [5, 4]}),
        ("a.png,cat,5\nb.png,dog,4\n", "label", {"label": ["cat", "dog"]}),
    ],
)
def test_labels_csv_with_several_values(listed, label, columns):
    dataset = read(zipped({"a.png": PNG, "b.png": PNG, "labels.csv": listed}))
    assert (dataset.label, cells(dataset)) == (label, columns)


@pytest.mark.parametrize("listed", ["file,age\nb.png,7.5\na.png,3\n", "b;7,5\n./img/A.PNG;3\n"])
def test_labels_csv(listed):
    dataset = read(zipped({"set/img/a.png": PNG, "set/img/b.png": PNG, "set/labels.csv": listed}))
    assert (cells(dataset), types(dataset), dataset.warnings) == (
        {"label": [3, 7.5]},
        {"label": "number"},
        [],
    )


def test_no_labels():
    dataset = read(zipped({"all/a.png": PNG, "all/b.png": PNG}))
    assert (dataset.columns, dataset.label, dataset.rows) == ([], None, 2)


def test_mixed_sizes_and_colours_and_stray_files():
    red = picture(Image.new("RGB", (5, 5), "red"))
    members = {"a/1.png": PNG, "a/2.png": PNG, "b/3.png": red, "b/4.png": PNG[:60], "notes.txt": "About"}
    dataset = read(zipped(members))
    assert dataset.images.shape == (3, 16, 24, 3)
    assert dataset.images[:, -1, -1].tolist() == [[136] * 3, [136] * 3, [255, 0, 0]]
    assert "'notes.txt'" in warned(dataset)["stray_files"]
    assert "'b/4.png'" in warned(dataset)["damaged_pictures"]
    assert "24 pixels wide" in warned(dataset)["resized_pictures"]


def test_a_zip_is_scored_in_its_own_order_with_its_names():
    signature = signature_of(read(zipped({"a/1.png": PNG})))
    batch, kept = score(signature, zipped({"z.png": picture(PIXELS * 0), "a.png": PNG}), keep=["file"])
    assert (kept, np.max(batch["images"], axis=(1, 2, 3)).tolist()) == (
        {"file": ["z.png", "a.png"]},
        [0, 255],
    )
    with refusal("'bad.png'", "damaged"):
        score(signature, zipped({"a.png": PNG, "bad.png": PNG[:60]}))


def test_pictures_where_they_do_not_belong():
    with refusal("single picture", "zip"):
        read(PNG)
    with refusal("table", "'x'"):
        score(signature_of(read("x\n1\n")), PNG)
    with refusal("names none of the pictures"):
        read(zipped({"a.png": PNG, "labels.csv": "c.png,1\nd.png,2\n"}))


def test_folders_that_name_a_split_are_no_classes():
    names = [f"seg_{split}/{label}/1.png" for split in ("test", "train") for label in "ab"]
    assert cells(read(zipped(dict.fromkeys(names, picture(np.eye(4))))))["label"] == ["a", "b", "a", "b"]


def test_labels_as_pandas_writes_them():
    members = dict.fromkeys(["1.png", "2.png"], picture(np.eye(4)))
    labels = ",file,label\n0,1.png,07\n1,2.png,7\n"
    assert cells(read(zipped(members | {"labels.csv": labels})))["label"] == ["07", "7"]


def test_twelve_bits_in_a_sixteen_bit_file_are_pointed_out():
    dim = picture(Image.fromarray(np.array([[0, 4095]], np.uint16)))
    assert "16-bit" in warned(read(zipped({"a/1.png": dim, "b/1.png": dim})))["dark_pictures"]


@pytest.mark.parametrize(
    ("folders", "labels", "held"),
    [
        ("test/a test/b train/a train/b", "a b a b", ("test", [0, 1])),
        ("d/Test/a d/Train/a d/Train/b d/Val/b", "a a b b", ("Test", [0])),
        ("train/a train/b valid/a", "a b a", ("valid", [2])),
        ("test train/a train/b validation/b", " a b b", ("validation", [3])),
        ("test/unknown train/a train/b", " a b", None),
        (
            "seg_pred/seg_pred seg_test/seg_test/a seg_train/seg_train/a seg_train/seg_train/b",
            " a a b",
            ("seg_test", [1]),
        ),
        ("a/test a/train b/test b/train", "a a b b", ("test", [0, 2])),
        ("a b test/a test/b", "a b a b", ("test", [2, 3])),
        ("test/car test/train train/car train/train", "car train car train", ("test", [0, 1])),
        (
            "test/invalid test/valid train/invalid train/valid",
            "invalid valid invalid valid",
            ("test", [0, 1]),
        ),
        ("test/a test/b", "a b", None),
        ("control test", "control test", None),
        ("invalid valid", "invalid valid", None),
        ("not_valid valid", "not_valid valid", None),
        ("car train", "car train", None),
    ],
)
def test_the_test_folder_of_a_zip(folders, labels, held):
    dataset = read(zipped({f"{folder}/1.png": PNG for folder in folders.split()}))
    assert cells(dataset)["label"] == labels.split(" ")
    assert (dataset.test_folder and (dataset.test_folder.name, dataset.test_folder.rows)) == held


@pytest.mark.parametrize(
    ("listed", "rows"), [("1.png,a\n2.png,b\n3.png,a\n", [0]), ("2.png,b\n3.png,a\n", None)]
)
def test_the_test_folder_beside_a_table_of_labels(listed, rows):
    dataset = read(zipped({"test/1.png": PNG, "train/2.png": PNG, "train/3.png": PNG, "labels.csv": listed}))
    assert (dataset.test_folder and dataset.test_folder.rows) == rows
