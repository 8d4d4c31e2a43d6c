"""The networks on CIFAR-10: the accuracy of `lenet` and `fine_tune`, and the Fréchet distance of `gan`.

python benchmarks/cifar.py FOLDER [--parts lenet fine_tune gan] [--generator gan.onnx] [--picture grid.png]

FOLDER holds cifar10_train.zip and cifar10_test.zip, each with a folder of pictures for each class.
"""

import argparse
import io
import os
import time
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageDraw
from server import running_service, train, upload
from sklearn.linear_model import LogisticRegression

from modelkiln.models.artifact.signature import ImageInput, Signature
from modelkiln.models.common.settings import Settings
from modelkiln.models.pretrained.listing import BUILT_IN
from modelkiln.models.pretrained.store import EncoderStore
from modelkiln.training.pretrained.embedder import Embedder
from modelkiln.training.pretrained.loading import load_network

ENCODER, SIDE = BUILT_IN[0], 32
FEW, COMPARED, SHOWN, SHOWN_REAL = 20, 50, 12, 3  # pictures of each class
MIXTURES = {
    # The most that its own search tries, which on 3,072 pixels takes many minutes.
    "gaussian_mixture, of 20 components": {"params": {"components": 20}},
    "gaussian_mixture, full, on 200 principal components": {
        "params": {"components": 10, "covariance": "full"},
        "preprocess": {"pca": 200},
    },
}


def read(path):
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith("/"))
        images = [np.asarray(Image.open(io.BytesIO(archive.read(name))).convert("RGB")) for name in names]
    return np.array(images), np.array([PurePosixPath(name).parent.name for name in names])


def first_of_each_class(images, labels, count):
    rows = np.concatenate([np.flatnonzero(labels == label)[:count] for label in np.unique(labels)])
    return images[rows], labels[rows]


def timed_job(client, **fields):
    start = time.perf_counter()
    job = train(client, json=fields)
    return job, f"{time.perf_counter() - start:.0f} s"


def print_accuracies(client, learn, test, recipes):
    data = {"model": "m", "dataset": upload(client, *learn), "test_dataset": upload(client, *test)}
    for fields in recipes:
        job, took = timed_job(client, **data, **fields, promote="never")
        scores = job["metrics"]["test"]
        print(
            f"{fields}: accuracy {scores['accuracy']:.3f}, log loss {scores['log_loss']:.3f}, {took}",
            flush=True,
        )


def lenet(client, learn, test, options):
    augmented = {"algorithm": "lenet", "params": {"augment": True, "mirror": True}}
    print_accuracies(client, learn, test, [{"algorithm": "lenet"}, augmented])


def fine_tune(client, learn, test, options):
    frozen = {"algorithm": "logistic", "preprocess": {"encoder": ENCODER.name}}
    few, some = first_of_each_class(*learn, FEW), first_of_each_class(*test, COMPARED)
    print_accuracies(client, few, some, [frozen, {"algorithm": "fine_tune"}])


def frechet_distance(one, other):
    """The squared distance between the Gaussians with the mean and covariance of two sets of features."""
    a, b = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (one, other))
    # The singular values of a·bᵀ are the square roots of the eigenvalues of the covariances' product.
    shared = np.linalg.norm(a @ b.T, "nuc")
    return np.square(one.mean(axis=0) - other.mean(axis=0)).sum() + (a * a).sum() + (b * b).sum() - 2 * shared


def sample(client, model, n, **fields):
    body, accept = {"model": model, "n": n, **fields}, {"Accept": "application/x-npy"}
    reply = client.post("/sample", json=body, headers=accept).raise_for_status()
    return np.load(io.BytesIO(reply.content)).round().astype(np.uint8)


def save_picture(path, classes, drawn, real):
    """A row for each class: its name, the first samples, and some real pictures."""
    drawn, real = (images.reshape(len(classes), -1, SIDE, SIDE, 3) for images in (drawn, real))
    blank = np.full_like(real[:, :1], 255)
    cells = np.concatenate([blank, blank, drawn[:, :SHOWN], blank, real[:, :SHOWN_REAL]], axis=1)
    cells = np.pad(cells, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    sheet = Image.fromarray(np.hstack(np.hstack(cells)))
    for row, name in enumerate(classes):
        ImageDraw.Draw(sheet).text((2, (row + 0.5) * (SIDE + 2)), name, "black", anchor="lm")
    sheet.save(path, optimize=True)


def gan(client, learn, test, options):
    dataset, classes = upload(client, *learn), np.unique(learn[1]).tolist()
    if options.generator and options.generator.exists():
        client.post("/models/gan/versions", files={"file": options.generator.read_bytes()}).raise_for_status()
    else:
        print("gan:", timed_job(client, model="gan", dataset=dataset, algorithm="gan", target="label")[1])
        if options.generator:
            options.generator.write_bytes(client.get("/models/gan/versions/1/artifact").content)
    real, labels = first_of_each_class(*learn, COMPARED)
    drawn = np.concatenate(
        [sample(client, "gan", COMPARED, label=name, seed=i) for i, name in enumerate(classes)]
    )
    if options.picture:
        save_picture(options.picture, classes, drawn, real)

    signature = Signature(image=ImageInput(shape=(SIDE, SIDE, 3), pixel_range=(0, 255)))
    embedder = Embedder(load_network(EncoderStore.of(Settings()), ENCODER), signature, os.cpu_count())
    reference = embedder.embed(first_of_each_class(*test, COMPARED)[0])
    judge = LogisticRegression(C=0.01, max_iter=1000).fit(reference, labels)
    for name, images in ("training pictures", real), ("gan", drawn):
        features = embedder.embed(images)
        right = judge.predict(features) == labels
        by_class = ", ".join(f"{each} {right[labels == each].mean():.2f}" for each in classes)
        distance = frechet_distance(features, reference)
        print(
            f"{name}: distance {distance:.0f}; read as their class {right.mean():.2f} ({by_class})",
            flush=True,
        )
    for name, fields in MIXTURES.items():
        job, _ = timed_job(client, model="mixture", dataset=dataset, algorithm="gaussian_mixture", **fields)
        features = embedder.embed(sample(client, f"mixture:{job['version']}", len(real), seed=0))
        print(f"{name}: distance {frechet_distance(features, reference):.0f}", flush=True)


PARTS = {part.__name__: part for part in (lenet, fine_tune, gan)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--generator", type=Path, help="the GAN's file: measured if it exists, and else written"
    )
    parser.add_argument("--picture", type=Path, help="where to save a grid of the GAN's samples")
    options = parser.parse_args()
    learn, test = (read(options.folder / f"cifar10_{part}.zip") for part in ("train", "test"))
    with running_service() as client:
        for name in options.parts:
            PARTS[name](client, learn, test, options)


if __name__ == "__main__":
    main()
