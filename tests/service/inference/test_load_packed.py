"""Small requests that decode to much, or ask for much, stay out of the serving process."""

import base64
import contextlib
import gzip
import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from PIL import Image

from modelkiln.models.common.errors import TooLarge
from modelkiln.models.common.names import Reference
from modelkiln.models.common.settings import MIB, Limits, Settings
from modelkiln.models.common.types import PARQUET
from modelkiln.models.data.raw.source import InMemory
from modelkiln.models.forecasting.assembly import assemble
from modelkiln.models.forecasting.rows import SeriesRows
from modelkiln.models.inference.decoding import make_reader
from modelkiln.models.store import Store
from modelkiln.service.inference.offloaded import NeedsHelper, NeedsRoom, decode
from modelkiln.service.inference.schemas import CONTRACTS, ForecastFiles
from modelkiln.service.protocols.forecast import FormForecast
from modelkiln.service.protocols.mlflow import MlflowRequest
from modelkiln.service.protocols.native import FileRequest, JsonRequest
from modelkiln.service.protocols.v2 import V2Request
from support.load import body_of, metric, register, serving
from support.service import Service, npz, ok, refused

ROOM, ROWS = 64 * 1024, 5000
CSV = b"x0,x1,x2\n" + b"1,1,1\n" * ROWS
JSON = {b"content-type": b"application/json"}


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def workbook():
    book = openpyxl.Workbook()
    for row in [["x0", "x1", "x2"]] + [[1, 1, 1]] * 1000:
        book.active.append(row)
    return saved(book.save)


def parquet(**columns):
    return saved(pl.DataFrame(columns).write_parquet)


def png(side):
    return saved(lambda file: Image.new("L", (side, side)).save(file, "PNG"))


def json_text(value):
    return json.dumps(value).encode()


def manifest_of(api, model):
    with contextlib.closing(Store(Settings(data_dir=api.data_dir))) as store:
        return store.registry.version(Reference.parse(model)).manifest


def files(*contents):
    return FileRequest(list(map(InMemory, contents)), CONTRACTS["predict"].files(model="m"))


def decoded_inline(raw, manifest):
    """None if it is left to a helper process."""
    with contextlib.suppress(NeedsHelper):
        return raw.decode(make_reader(manifest, Limits()), inline=True)


B64 = base64.b64encode(png(1)).decode()
PACKED = {
    "gzip": ("plane", ROWS, lambda: files(gzip.compress(CSV))),
    "gzip in gzip": ("plane", ROWS, lambda: files(gzip.compress(gzip.compress(CSV)))),
    "several files": ("plane", 2 * ROWS, lambda: files(gzip.compress(CSV), gzip.compress(CSV))),
    "zip": ("plane", ROWS, lambda: files(zipped({"rows.csv": CSV}))),
    "npz": ("plane", ROWS, lambda: files(saved(lambda f: np.savez_compressed(f, x=np.ones((ROWS, 3)))))),
    "xlsx": ("plane", 1000, lambda: files(workbook())),
    "parquet": ("plane", ROWS, lambda: files(parquet(x0=[1] * ROWS, x1=[1] * ROWS, x2=[1] * ROWS))),
    "repeated text": ("houses", 100, lambda: files(parquet(size=[1] * 100, town=["x" * 1000] * 100))),
    "libsvm": ("plane", 3000, lambda: files(b"1 1:1 3:1\n" * 3000)),
    "one picture": ("digits", 1, lambda: files(png(1000))),
    "one picture in a zip": ("digits", 1, lambda: files(zipped({"a.png": png(1000)}))),
    "pictures": ("digits", 300, lambda: files(*[png(1)] * 300)),
    "base64": ("digits", 300, lambda: JsonRequest("predict", body_of("m", [{"b64": B64}] * 300), {})),
    "v2 base64": (
        "digits",
        300,
        lambda: V2Request(
            "predict",
            json_text({"inputs": [{"name": "x", "shape": [300], "datatype": "BYTES", "data": [B64] * 300}]}),
            {},
        ),
    ),
    "mlflow records": (
        "plane",
        1001,
        lambda: MlflowRequest(
            "predict",
            json_text({"dataframe_records": [{"x0": 1, "x1": 1, "x2": 1}] + [{}] * 1000}),
            JSON,
        ),
    ),
}


@pytest.mark.parametrize("name", PACKED)
def test_every_packed_format_asks_for_the_room_that_it_needs(api, request, name):
    model, rows, make = PACKED[name]
    manifest = manifest_of(api, request.getfixturevalue(model))
    sent = make()
    sent.room = ROOM
    assert sent.size() < ROOM
    with pytest.raises(NeedsRoom) as needs:
        decode(sent, manifest, Limits())
    assert needs.value.size > ROOM
    with pytest.raises(TooLarge, match=f"the limit is {ROOM + 1:,}"):
        decode(sent, manifest, Limits(max_unpacked_bytes=ROOM + 1))
    sent.room = 64 * MIB
    decoded, _ = decode(sent, manifest, Limits())
    assert {len(values) for values in decoded.batch.values()} == {rows}


def at(hour):
    return f"{np.datetime64('2025-01-01T00:00') + np.timedelta64(hour, 'h')}Z"


def history(series, hours):
    """A packed file in which each of so many new series has a 1 at those hours."""
    times = list(map(at, hours))
    return gzip.compress(
        "".join(["t,shop,v\n", *(f"{t},{n},1\n" for n in range(series) for t in times)]).encode()
    )


@pytest.fixture(scope="module")
def hourly(api):
    """It forecasts the series `a` 48 hours ahead, from a window of hundreds."""
    rows = [{"t": at(hour), "shop": "a", "v": 10 + hour % 24} for hour in range(400)]
    fields = {"target": "v", "order_by": "t", "group_by": "shop", "params": {"horizon": 48}}
    return api.train(rows=rows, algorithm="forecast", model="hourly", **fields)["model"]


@pytest.fixture(scope="module")
def server(api, tmp_path_factory, plane, hourly):
    x = np.random.default_rng(0).integers(255, size=(40, 64, 64, 3), dtype=np.uint8)
    api.train(npz(x=x, y=np.arange(40) % 2), algorithm="naive_bayes", model="painter")
    with serving(api, tmp_path_factory.mktemp("packed"), [plane, "painter", hourly]) as service:
        service.call("/forecast", hourly)
        service.predict(plane, [[1, 1, 1]])
        service.call("/sample", "painter")
        yield service


@pytest.fixture
def cheap(server):
    """The test must leave the peak memory of the serving process nearly as it was."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())[1])

    process = Path(f"/proc/{server.process.pid}")
    (process / "clear_refs").write_text("5")  # forgets the peak of earlier tests
    before = peak()
    yield
    assert peak() - before < 25 * MIB


def test_a_packed_file_is_scored_outside_the_serving_process(server, cheap):
    ones = np.ones(1_000_000)
    content, headers = parquet(x0=ones, x1=ones, x2=ones), {"content-type": PARQUET}
    reply = server.http.post("/models/plane/invocations", content=content, headers=headers)
    np.testing.assert_allclose(ok(reply)["predictions"], 6 * ones)


def forecast(server, file, **fields):
    return server.http.post("/forecast", data={"model": "hourly", **fields}, files={"history": file})


def test_many_forecasts_are_made_outside_the_serving_process(server, cheap):
    file, headers = history(3000, [0]), {"Modelkiln-Monitor": "off"}
    reply = server.http.post("/forecast?model=hourly&past=9", files={"history": file}, headers=headers)
    assert len(ok(reply)["forecasts"]) == 3001 * 48


def test_a_helper_forecasts_the_same_and_records_it_once(server):
    def recorded():
        """Outcomes wait for the answers to be stored."""
        outcome = {"series": "999", "time": at(48), "actual": 1}
        assert ok(server.http.post("/models/hourly/outcomes", json={"outcomes": [outcome]}))["matched"] == 1
        return metric(server, "answers_recorded_total", model="hourly")

    few = ok(forecast(server, history(1000, [0]), series="999"))["forecasts"]
    before = recorded()
    for _ in range(2):
        many = ok(forecast(server, history(1000, [0])))["forecasts"]
        assert len(many) == recorded() - before == 1001 * 48
    assert [each for each in many if each["series"] == "999"] == [pytest.approx(each) for each in few]


def test_the_history_of_series_that_are_not_asked_for_is_not_filled(server, cheap):
    answer = ok(forecast(server, history(19_000, [0, 200]), series="a", horizon=1))
    assert (answer["forecasts"], answer["warnings"]) == (
        server.call("/forecast", "hourly")["forecasts"][:1],
        [],
    )


def test_a_history_that_is_too_much_or_mostly_gaps_is_refused(server, cheap):
    refused(forecast(server, history(42_000, [0])), 413, "at most 41,666 `series`")
    refused(forecast(server, history(19_000, [0, 200]), horizon=1), 422, "'0' has no row between 2025-01-01")
    refused(forecast(server, gzip.compress(f"t,shop,v\n{at(0)},{'x' * 3_000_000},1\n".encode())), 413)


def test_the_rows_of_a_history_count_for_its_decoded_size(api, hourly):
    sent = FormForecast(ForecastFiles(model=hourly), [InMemory(history(1, range(1000))), None], False)
    sent.room = 64 * MIB
    assert decode(sent, manifest_of(api, hourly), Limits())[1] >= 3 * 8 * 1000


def test_filled_steps_count_for_the_limit_on_what_is_decoded(api, hourly):
    layout = manifest_of(api, hourly).series
    rows = SeriesRows(np.array(["b", "b"], object), np.array([0, 9999 * 3600.0]), np.ones(2), np.ones((2, 0)))
    assert assemble(rows, layout, [], limits=Limits()).lengths.tolist() == [10_000]
    with pytest.raises(TooLarge, match="max_unpacked_bytes"):
        assemble(rows, layout, [], limits=Limits(max_unpacked_bytes=ROOM))


def test_repeated_outcomes_stay_outside_the_serving_process(server, cheap):
    file = gzip.compress(b"id,actual\n" + (b"x" * 20 + b",1\n") * 1_000_000, 1)
    assert ok(server.http.post("/models/plane/outcomes", files={"file": file}))["unmatched"] == 1_000_000


def test_too_many_samples_are_refused_before_any_is_drawn(server, cheap):
    refused(server.http.post("/sample", json={"model": "painter", "n": 10_000}), 413, "at most 5,208")


def test_v2_draws_only_few_samples_on_the_event_loop(api, server):
    def quickly(n):
        inputs = [{"name": "n", "shape": [1], "datatype": "INT64", "data": [n]}]
        return decoded_inline(V2Request("sample", json_text({"inputs": inputs}), {}), manifest)

    manifest = manifest_of(api, "painter")
    assert len(quickly(2).batch["noise"]) == 2
    assert quickly(600) is None
    with pytest.raises(TooLarge, match="at most 5,208"):
        quickly(10_000)


def test_mlflow_decodes_no_picture_and_no_sparse_frame_on_the_event_loop(api, digits, plane):
    def quickly(model, **fields):
        return decoded_inline(MlflowRequest("predict", json_text(fields), JSON), manifest_of(api, model))

    assert quickly(digits, inputs=[[0] * 64], params={"predict_method": "predict_proba"})
    assert quickly(digits, inputs=[{"b64": base64.b64encode(b"P4 7000 7000 ").decode()}]) is None
    assert quickly(plane, dataframe_records=[{str(key): 1} for key in range(1000)]) is None


def test_many_samples_are_drawn_outside_the_serving_process_and_are_the_same(server, cheap):
    def draw(n):
        reply = server.http.post(
            f"/sample?model=painter&seed=1&n={n}", headers={"accept": "application/x-npy"}
        )
        return np.load(io.BytesIO(reply.raise_for_status().content))

    first = draw(2)
    for n in 20, 600:
        samples = draw(n)
        assert len(samples) == n
        np.testing.assert_array_equal(samples[:2], first)


def test_a_loaded_model_answers_small_files_on_a_full_disk(api, tmp_path, plane, hourly):
    """The store is a small tmpfs in the server's own mount namespace, with no block and no inode left."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(
        ["sh", "-c", f"{' '.join(unshare)} mount -t tmpfs none /mnt"], capture_output=True
    ).returncode:
        pytest.skip("A tmpfs cannot be mounted here.")
    server = Service(tmp_path, "--no-worker")
    for model in plane, hourly:
        register(api, tmp_path / "seed", model)
    server.data_dir.mkdir()
    mount = 'mount -t tmpfs -o size=8m,nr_inodes=200 none "$0" && cp -a "$0"/../seed/. "$0" && exec "$@"'
    server.command = [*unshare, "sh", "-c", mount, str(server.data_dir), *server.command]
    with server:
        server.predict(plane, [[1, 1, 1]])
        expected = ok(forecast(server, two_lines := f"t,shop,v\n{at(400)},a,26\n".encode()))
        disk = Path(f"/proc/{server.process.pid}/root{server.data_dir}")
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(8 * MIB))
        with pytest.raises(OSError, match="No space"):
            [(disk / f"filler{number}").touch() for number in range(200)]
        as_csv = {"content": CSV, "headers": {"content-type": "text/csv"}}
        for path, content in (
            ("/predict?model=plane", as_csv),
            ("/predict?model=plane", {"files": {"file": gzip.compress(CSV)}}),
            ("/predict", {"json": {"model": plane, "inputs": [{"x0": 1, "x1": 1, "x2": 1}] * ROWS}}),
            ("/models/plane/invocations", as_csv),
        ):
            assert ok(server.http.post(path, **content))["predictions"] == pytest.approx([6] * ROWS)
        assert ok(forecast(server, two_lines)) == expected
        refused(server.http.post("/predict?model=plane", files={"file": CSV * 40}), 503)
        assert metric(server, "queued_bytes") == 0
