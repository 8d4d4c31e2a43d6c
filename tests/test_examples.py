"""Each example, in its quick form, draws its picture and shows what it says it shows."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.files import picture

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(api, tmp_path, monkeypatch):
    """Runs one, and gives its variables."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments, "--quick", "--url", api.url])
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        variables["kiln"].close()
        with Image.open(f"{name}.png") as drawn:
            assert np.asarray(drawn.convert("L")).std() > 10
        return variables

    return run


def test_each_is_listed_and_tested():
    for name in {path.stem for path in EXAMPLES.glob("*.py")} - {"common"}:
        assert f"`{name}.py" in (EXAMPLES / "README.md").read_text()
        assert f'example("{name}"' in Path(__file__).read_text()


def test_xor(example):
    line, products, hidden_layer = example("xor")["accuracies"]
    assert line < 0.85 < 0.95 < min(products, hidden_layer)


def test_polynomials(example):
    found = example("polynomials")
    assert [codes[-1:] for codes in found["warned"].values()] == [["underfit"], [], ["overfit"]]
    train, test = zip(*found["errors"].values(), strict=True)
    assert train[0] > train[1] > train[2]
    assert 1.4 * test[1] < min(test[0], test[2])


def test_eigenfaces_of_the_digits(example):
    found = example("eigenfaces")
    centred = (found["pictures"] - found["pictures"].mean(axis=0)).reshape(-1, 64)
    first = found["eigenfaces"][0].ravel()
    assert abs(np.linalg.svd(centred)[2][0] @ first) == pytest.approx(np.linalg.norm(first), rel=1e-4)


def test_eigenfaces_of_a_folder(example):
    rng = np.random.default_rng(0)
    Path("faces/ann").mkdir(parents=True)
    Path("faces/notes.txt").write_text("Not a picture.")
    Path("faces/ann/._0.JPG").write_text("Nor is this.")
    for number in range(10):
        Path(f"faces/ann/{number}.JPG").write_bytes(
            picture(rng.integers(256, size=(9 + number, 12, 3)), "JPEG")
        )
    found = example("eigenfaces", "faces")
    np.testing.assert_allclose(
        found["rebuilt"], found["originals"], atol=0.5
    )  # 9 components span 10 pictures


def test_counting(example):
    found = example("counting")
    assert np.corrcoef(found["counts"], found["guesses"])[0, 1] > 0.8


def test_seismic(example):
    found = example("seismic")
    error, dead = found["error"], found["dead"]
    for name in "denoised", "by_dictionary":
        assert error(found[name]) < 0.6 * error(found["noisy"])
    for name in "filled", "by_low_rank":
        assert error(found[name], dead) < 0.4 * error(found["gappy"], dead)


def test_spam(example):
    found = example("spam")
    assert found["accuracy"] > 0.8
    assert (found["new_chances"] > 0.5).tolist() == [True, True, False, False]


def test_outliers(example):
    found = example("outliers")
    assert (found["components"], found["caught"].all()) == (3, True)
    assert found["false_alarms"].mean() < 0.04


def test_drawing(example):
    drawn = example("drawing")["drawn"]
    assert drawn.shape == (10, 6, 8, 8)
    assert 0 <= drawn.min() < drawn.max() <= 16
