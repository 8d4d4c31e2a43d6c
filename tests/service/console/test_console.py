"""The console in Chromium, as a person uses it."""

import contextlib
import io
import json
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from sklearn.datasets import load_digits

from support.backends import program
from support.service import ENDLESS, Service, command, npz, ok, table

NAME, LABELS = "<b>it's $(size)", ["<img src=x>", "plum"]
FRUIT = f"{NAME},colour,same,kind\n" + "".join(
    f"{row % 10},{['red', 'green', 'blue'][row % 3]},1,{LABELS[row % 10 < 5]}\n" for row in range(120)
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@contextlib.contextmanager
def visit(browser, url, refusals=0):
    """At a phone's width. Chromium logs an error for each answer with an error's status."""
    errors, asked = [], []
    with browser.new_context(viewport={"width": 375, "height": 700}) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        assert "script-src 'self';" in page.goto(url).headers["content-security-policy"]
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert ["the server responded with a status of 4" in error for error in errors] == [True] * refusals, (
        errors
    )
    assert all(address.startswith(url.partition("#")[0]) for address in asked)


def drop(page, name, content):
    page.locator("input[type=file]").set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": content}
    )


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def run_curl(page, route, folder):
    shown = page.locator(".curl pre", has_text=route).last.inner_text()
    return json.loads(subprocess.check_output(f"{shown} -s --noproxy '*'", shell=True, cwd=folder))


def test_from_a_file_to_a_prediction_and_through_a_models_life(browser, api, tmp_path):
    (file := tmp_path / "my 'fruit', \"ripe\".csv").write_text(FRUIT)
    with visit(browser, f"{api.url}/#/train", refusals=2) as page:
        drop(page, "empty.csv", b"a,b\n")
        expect(page.get_by_role("alert")).to_contain_text("no rows")
        drop(page, file.name, file.read_bytes())
        expect(page.get_by_role("cell", name=NAME, exact=True)).to_be_visible()
        assert run_curl(page, "/datasets", tmp_path)["rows"] == 120
        page.get_by_label("Model name").fill("console")
        page.get_by_role("combobox", name="Algorithm", exact=True).select_option("logistic")
        page.get_by_text("The algorithm's parameters").click()
        (strength := page.get_by_role("textbox", name="C ").first).fill("-1")
        click(page, "Train")
        expect(page.get_by_role("alert")).to_contain_text("params.C")
        strength.fill("10")
        second = page.locator(".curl pre").last.inner_text()
        strength.press("Enter")
        expect(page.get_by_text("Version 1 is live")).to_be_visible()
        expect(page.locator(".warnings.note")).to_contain_text("'same' was left out")
        assert api.get("/models/console/versions/1")["params"]["C"] == 10

        click(page, "Try it", "link")
        page.get_by_label(NAME).fill("9")
        page.get_by_label("Set of likely classes").select_option("0.9")
        page.get_by_label(NAME).press("Enter")
        expect(page.locator(".answer")).to_have_text(LABELS[0])
        assert run_curl(page, "/predict", tmp_path)["sets"] == [LABELS[:1]]
        click(page, "Check again")
        expect(page.get_by_text("needs 30 scored rows, and this version has 2.")).to_be_visible()
        with page.expect_download() as saved:
            click(page, "Save the report")
        assert "Confusion matrix" in saved.value.path().read_text()

        job = json.loads(subprocess.check_output(f"{second} -s --noproxy '*'", shell=True))
        assert api.get(f"/jobs/{job['id']}", wait=120)["version"] == 2
        click(page, "console", "link")
        for button, live in ("Roll back", 1), ("Promote", 2):
            click(page, button)
            expect(page.get_by_text(f"Version {live} is live now.")).to_be_visible()
            assert api.get("/models/console")["aliases"] == {"live": live}
        assert page.locator("main img, main b").count() == 0


def test_the_loss_is_live_and_a_job_can_be_cancelled(browser, api):
    job = ok(api.submit(wait=0, **ENDLESS), 202)
    with visit(browser, f"{api.url}/#/jobs") as page:
        click(page, job["model"], "link")
        points = page.locator("polyline").get_attribute("points")
        expect(page.locator("polyline")).not_to_have_attribute("points", points)
        click(page, "Cancel")
        expect(page.get_by_text("The job was cancelled")).to_be_visible()


def test_drawing_uploading_and_sampling_pictures(browser, api):
    digits = load_digits(n_class=2)
    job = api.train(npz(x=digits.images, y=digits.target), algorithm="naive_bayes")
    with visit(browser, f"{api.url}/#/models/{job['model']}/1") as page:
        pad = page.get_by_label("Drawing pad").bounding_box()
        page.mouse.move(pad["x"] + 120, pad["y"] + 10)
        page.mouse.down()
        page.mouse.move(pad["x"] + 120, pad["y"] + 215, steps=5)
        page.mouse.up()
        expect(page.locator(".answer")).to_have_text("1")
        Image.fromarray((digits.images[0] * 15).astype(np.uint8)).save(zero := io.BytesIO(), "PNG")
        drop(page, "zero.png", zero.getvalue())
        expect(page.locator(".answer")).to_have_text("0")
        click(page, "Sample")
        expect(page.get_by_alt_text("A grid of samples")).not_to_have_js_property("naturalWidth", 0)


def test_a_projection_is_a_scatter_plot(browser, api):
    job = api.train(FRUIT.encode(), algorithm="pca", ignore=["kind"])
    with visit(browser, f"{api.url}/#/models/{job['model']}/1") as page:
        page.get_by_label("Colour a file's rows by").select_option("kind")
        drop(page, "fruit.csv", FRUIT.encode())
        expect(page.locator("circle.c1")).to_have_count(60)
        click(page, "Project")
        expect(page.locator("circle")).to_have_count(121)
        expect(page.get_by_text(LABELS[0])).to_be_visible()


def test_samples_of_a_table(browser, api):
    job = api.train(rows=table(np.random.default_rng(0).normal(size=(40, 2))), algorithm="gaussian_mixture")
    with visit(browser, f"{api.url}/#/models/{job['model']}/1") as page:
        click(page, "Sample")
        expect(page.locator("section", has_text="Draw samples").locator("tbody tr")).to_have_count(10)


def test_it_asks_for_a_key_under_a_proxys_prefix(browser, tmp_path):
    service = Service(tmp_path, "--no-worker", root_path="/ml")
    key = command("keys", "create", "--scope", "predict", data_dir=service.data_dir).stdout.strip()
    with service, visit(browser, f"{service.url}/ml/", refusals=2) as page:
        for typed, reason in ("wrong", "keys create"), (key, "is not known"):
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.keyboard.type(f"{typed}\n")
        expect(page.get_by_text("No models yet")).to_be_visible()
        assert key not in page.content()
