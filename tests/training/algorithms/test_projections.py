"""t-SNE, dictionaries and low-rank completion."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from modelkiln.models.common.errors import Invalid
from modelkiln.models.dataset.table import Column, Dataset
from support.fits import dataset, train

RAW = {"preprocess": {"scale": "none"}}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_tsne_places_new_digits_among_their_kind():
    digits = load_digits()
    old, new = slice(0, 1200, 3), slice(1, 1200, 3)
    model = train(dataset(digits.images[old]), algorithm="tsne", params={"steps": 400})
    places = model.run(dataset(digits.images))["projection"]
    judge = KNeighborsClassifier().fit(places[old], digits.target[old])
    assert judge.score(places[new], digits.target[new]) > 0.9
    assert (
        0.97
        < model.details["trustworthiness"]
        == pytest.approx(trustworthiness(digits.data[old], places[old]), abs=1e-3)
    )


def test_tsne_copes_with_repeated_rows_and_tied_neighbours():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(list("abcd"), 100) for name in "uvw"}
    model = train(dataset(**columns), algorithm="tsne", params={"steps": 300}, test_size=0.3)
    assert model.details["mapped_rows"] < 64
    assert model.parity.max_error < 1e-5


def test_tsne_maps_a_sample_of_many_rows_and_says_so():
    model = train(
        dataset(np.arange(50.0)[:, None] / 7), algorithm="tsne", params={"max_rows": 12, "steps": 300}
    )
    assert "12 of the 50" in model.warning("approximate").message


@pytest.mark.parametrize(("rows", "params"), [([[0], [1], [2], [2]], {}), (np.eye(9), {"perplexity": 9})])
def test_tsne_refuses_too_few_rows(rows, params):
    with pytest.raises(Invalid, match="different rows"):
        train(dataset(rows), algorithm="tsne", params=params)


def test_a_dictionary_denoises_better_at_its_own_penalty_than_at_the_one_it_learned_with():
    rng = np.random.default_rng(0)
    clean = (rng.normal(size=(700, 8)) * (rng.random((700, 8)) < 0.2)) @ rng.normal(size=(8, 48))
    noisy = clean + rng.normal(scale=0.5, size=clean.shape)
    errors = []
    for params in {}, {"transform_alpha": 1}:
        params |= {"atoms": 10, "steps": 20}
        model = train(dataset(1000 * noisy[:600]), algorithm="dictionary", params=params)
        outputs = model.run(dataset(1000 * noisy[600:]))
        errors.append(rms(outputs["reconstruction_numbers"] / 1000 - clean[600:]))
        assert np.mean(outputs["projection"] == 0) > 0.25
    assert errors[0] < 0.26 < errors[1]


@pytest.mark.parametrize("atoms", [3, 20])
def test_codes_meet_the_lassos_conditions(atoms):
    x = np.random.default_rng(0).normal(size=(100, 8))
    model = train(dataset(x), algorithm="dictionary", params={"atoms": atoms, "steps": 5}, **RAW)
    codes, vectors = model.run(dataset(x))["projection"], model.pipeline[-1].components_
    pulls = (model.pipeline[:-1].transform(x) - codes @ vectors) @ vectors.T
    np.testing.assert_allclose(pulls[codes != 0], 0.3 * np.sign(codes[codes != 0]), atol=1e-6)
    assert np.abs(pulls).max() < 0.3 + 1e-6


def test_a_penalty_that_leaves_no_code_is_refused():
    with pytest.raises(Invalid, match="transform_alpha"):
        train(dataset(np.eye(6)), algorithm="dictionary", params={"transform_alpha": 99, "steps": 2})


@pytest.mark.parametrize(("noise", "allowed"), [(0, 1e-3), (0.3, 0.2)])
def test_low_rank_solves_each_row_on_its_observed_cells(noise, allowed):
    rng = np.random.default_rng(0)
    full = rng.normal(size=(350, 3)) @ rng.normal(size=(3, 30)) + np.arange(30) * 10
    gappy = np.where(rng.random(full.shape) < 0.3, np.nan, full + rng.normal(scale=noise, size=full.shape))
    model = train(dataset(gappy[:300]), algorithm="low_rank", params={"components": 3})
    assert rms(model.run(dataset(gappy[300:]))["reconstruction_numbers"] - full[300:]) < allowed
    assert model.details["converged"]
    assert model.details["missing_share"] == pytest.approx(0.3, abs=0.02)
    assert (np.diff([point["loss"] for point in model.history]) < 1e-6).all()


def test_without_gaps_low_rank_is_probabilistic_pca():
    x = np.random.default_rng(0).normal(size=(200, 5)) * [5, 3, 1, 1, 1]
    model, pca = train(dataset(x), algorithm="low_rank", **RAW), PCA(2).fit(x)
    shrunk = pca.transform(x) * (1 - pca.noise_variance_ / pca.explained_variance_)
    np.testing.assert_allclose(model.run(dataset(x))["projection"], shrunk, atol=0.02)
    assert model.details["explained_variance_ratio"] == pytest.approx(pca.explained_variance_ratio_, abs=1e-3)


def test_low_rank_fills_a_category_and_gives_an_empty_row_the_mean():
    size = np.r_[np.linspace(1, 2, 20), np.linspace(8, 9, 20)]
    data = dataset(size=size, kind=["mouse"] * 19 + [""] * 2 + ["horse"] * 19)
    model = train(data, algorithm="low_rank", params={"components": 1})
    outputs = model.run(dataset(size=[1.5, 8.5, np.nan, np.nan], kind=["", "", "horse", ""]))
    assert outputs["reconstruction_strings"][:3, 0].tolist() == ["mouse", "horse", "horse"]
    assert outputs["reconstruction_numbers"][2:, 0] == pytest.approx([8.5, 5], abs=0.2)


def test_low_rank_keeps_its_digits_in_large_units():
    x = np.outer(np.linspace(-1, 1, 30), [1e9, 3e9])
    model = train(dataset(x), algorithm="low_rank", params={"components": 1}, **RAW)
    np.testing.assert_allclose(
        model.run(dataset([[5e8, np.nan]]))["reconstruction_numbers"], [[5e8, 15e8]], rtol=1e-5
    )


def test_low_rank_takes_words():
    texts = np.array(["red apple", "red cherry", "green pea", "green bean"] * 3, object)
    assert train(Dataset([Column("text", "text", texts)]), algorithm="low_rank").details["missing_share"] == 0


def test_low_rank_refuses_features_that_would_hide_the_gaps():
    with pytest.raises(Invalid, match="neither"):
        train(dataset(np.eye(5)), algorithm="low_rank", preprocess={"pca": 2})
