"""A version's page in the console: its answers of every kind."""

import csv
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from sklearn.datasets import load_digits

from support.browser import click, customers, drop, field, png, run_curl, saved, sees, stroke, visit
from support.service import npz, table, version_path


def page_of(api, job, tab="try"):
    return f"{api.url}/#/models/{job['model']}/{job['version']}/{tab}"


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def test_a_number_keeps_its_digits_and_no_answer_outlives_its_question(browser, api, tmp_path):
    rows = [{"id": f"s{i}", "height": i, "pressure": 1013.598 - i / 8 + (-1) ** i / 1e5} for i in range(150)]
    job = api.train(
        rows=[row | {"unit": "hPa"} for row in rows], algorithm="least_squares", target="pressure"
    )
    with visit(browser, page_of(api, job), refusals=[422]) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        field(page, "height").fill("0")
        click(page, "Predict")
        expect(page.locator(".answer")).to_have_text("1013.598")
        sees(page, "Likely 1013.59799 to 1013.59801")
        expect(page.locator(".reasons li")).to_contain_text(["height0+9"])

        field(page, "height").fill("")
        field(page, "height").press_sequentially("8")
        expect(page.locator(".answer")).to_have_count(0)
        click(page, "Copy")
        sees(page, "Copied")
        assert '"height":8' in page.evaluate("navigator.clipboard.readText()")

        heights = [5, 9e9, *range(148)]
        drop(page, "new.csv", "station;height\n" + "".join(f"n{i};{x}\n" for i, x in enumerate(heights)))
        expect(page.locator(".trying .warnings")).to_contain_text("row 1")
        expect(page.get_by_role("row", name="1 n1 -")).to_be_visible()
        name, content = saved(page, "Save as CSV")
        assert (name, [row["station"] for row in rows_of(content)]) == (
            "new-answers.csv",
            [f"n{i}" for i in range(150)],
        )
        assert api.get(f"{version_path(job)}/drift")["rows"] == 0

        # Of the training file's spare columns, this one has only the ids.
        drop(page, "few.json", '[{"id": "=1+1", "height": 1}, {"id": "<b>", "height": 2}]')
        expect(page.get_by_role("cell", name="<b>")).to_be_visible()
        assert [row["id"] for row in rows_of(saved(page, "Save as CSV")[1])] == ["'=1+1", "<b>"]
        drop(page, "other.csv", "id,depth\na,1\nb,2\n")
        expect(page.get_by_role("alert")).to_contain_text("lacks 'height'")
        expect(page.get_by_role("alert").get_by_role("button")).to_have_count(0)

        drop(page, "bad.csv", "id,height\na,1\nb,tall\nc,low\n")
        expect(page.get_by_role("alert")).to_contain_text("Row 2, height: 'low'")
        click(page, "Score the rows that can be read")
        sees(page, "answered 1 of 3 rows")
        assert [bool(row["error"]) for row in rows_of(saved(page, "Save as CSV")[1])] == [False, True, True]
        assert api.get(f"{version_path(job)}/drift")["rows"] == 0

        field(page, "height").fill("16")
        assert run_curl(page, "/predict", tmp_path)["predictions"] == [pytest.approx(1011.598)]


def test_the_costs_slider_counts_what_the_service_would_answer(browser, api):
    train, test = (api.upload(customers(seed=seed).encode())["id"] for seed in (1, 2))
    job = api.train(dataset=train, test_dataset=test, algorithm="logistic", target="left")
    with visit(browser, page_of(api, job, "quality")) as page:
        slider, cells = field(page, "Cost of missing it"), page.locator(".confusion tbody td")
        expect(cells).to_have_count(4)
        plain = cells.all_inner_texts()
        for _ in range(3):
            slider.press("ArrowRight")
        sees(page, "A miss costs 3. It says Yes above a probability of 25%.")
        classes = api.call("/evaluate", job, dataset=test, costs={"Yes": 3})["metrics"]["per_class"]
        (no, all_no), (yes, all_yes) = ((round(c["recall"] * c["rows"]), c["rows"]) for c in classes.values())
        assert cells.all_inner_texts() == list(map(str, [no, all_no - no, all_yes - yes, yes])) != plain

        drop(page, "other.csv", customers(50, seed=3))
        expect(page.get_by_role("row", name="rows 50 50")).to_be_visible()
        click(page, "Train a version with these costs", "link")
        sees(page, "costs Yes: 3")
        expect(page.locator(".curl pre").last).to_contain_text(f'"test_dataset":"{test}"')


def test_the_costs_slider_knows_a_whole_class_among_halves(browser, api, tmp_path):
    rows = [{"x": i % 9, "stars": 1.5 if i % 9 > 2 else 1} for i in range(90)]
    job = api.train(rows=rows, algorithm="logistic", target="stars", task="classification", costs={"1": 4})
    with visit(browser, page_of(api, job, "quality")) as page:
        sees(page, "A miss costs 4. It says 1 above a probability of 20%.")
        assert run_curl(page, "costs", tmp_path)["classes"] == [1, 1.5]


def test_drawing_dropping_and_sampling_pictures(browser, api):
    digits = load_digits(n_class=2)
    job = api.train(npz(x=digits.images, y=digits.target), algorithm="naive_bayes")
    with visit(browser, page_of(api, job)) as page:
        stroke(page, field(page, "Drawing pad"), (0.54, 0.04), (0.54, 0.96))
        expect(page.locator(".answer")).to_have_text("1")
        click(page, "Clear")
        expect(page.locator(".answer")).to_have_count(0)
        files = [
            {"name": f"{i}.png", "mimeType": "image/png", "buffer": png(digits.images[i] * 15)}
            for i in (0, 1)
        ]
        page.locator(".drop input").set_input_files(files)
        answers = rows_of(saved(page, "Save as CSV")[1])
        assert [(row["file"], row["prediction"]) for row in answers] == [("0.png", "0"), ("1.png", "1")]
        click(page, "Sample")
        expect(page.get_by_alt_text("A grid of samples")).not_to_have_js_property("naturalWidth", 0)
        assert np.load(io.BytesIO(saved(page, "Save as npy")[1])).shape == (36, 8, 8)


def test_projections_and_samples_are_saved_as_they_are_shown(browser, api):
    projection = api.train(customers(120).encode(), algorithm="pca", ignore=["left"])
    mixture = api.train(
        rows=table(np.random.default_rng(0).normal(size=(40, 2))), algorithm="gaussian_mixture"
    )
    with visit(browser, page_of(api, projection)) as page:
        drop(page, "all.csv", customers(120))
        expect(page.locator(".legend span")).to_have_count(2)
        assert list(rows_of(saved(page, "Save as CSV")[1])[0])[:3] == ["customerID", "left", "projection_1"]
        assert len(rows_of(saved(page, "Save the reconstructions")[1])) == 120
        click(page, "Project")
        expect(page.locator("circle")).to_have_count(121)

        page.goto(page_of(api, mixture))
        click(page, "Sample")
        first = float(rows_of(saved(page, "Save as CSV")[1])[0]["x0"])
        assert float(page.locator("tbody td").first.inner_text()) == pytest.approx(first, rel=1e-6)


def test_a_hole_is_painted_and_filled(browser, api):
    params = {"steps": 1, "width": 16, "adversarial": 0}
    job = api.train(npz(x=load_digits(n_class=1).images[:20]), algorithm="inpainting", params=params)
    picture = np.random.default_rng(0).integers(0, 256, (40, 40))
    with visit(browser, page_of(api, job)) as page:
        drop(page, "noise.png", png(picture))
        canvas = field(page, "The picture, to paint a hole into")
        expect(canvas).to_have_attribute("width", "40")
        stroke(page, canvas, (0.1, 0.25), (0.9, 0.25))
        name, content = saved(page, "Save as PNG")
        changed = np.asarray(Image.open(io.BytesIO(content)).convert("L")) != picture
        assert name == "noise-filled.png"
        assert changed[9:11, 5:35].mean() > 0.9
        assert not changed[15:].any()
        click(page, "Start again")
        expect(page.locator(".filled")).to_have_count(0)


def test_a_forecast_is_set_up_and_drawn_with_its_band(browser, api):
    days = np.arange("2026-01-01", "2026-04-01", dtype="datetime64[D]")
    noise = np.random.default_rng(0).normal(size=(2, len(days)))
    sales = "day,shop,sold\n" + "".join(
        f"{day},{shop},{level + 5 * (i % 7) + errors[i]:.1f}\n"
        for shop, level, errors in zip(["north", "south"], [20, 900], noise, strict=True)
        for i, day in enumerate(days)
    )
    with visit(browser, f"{api.url}/#/train") as page:
        drop(page, "shops.csv", sales)
        field(page, "Algorithm").select_option("forecast")
        field(page, "Series").select_option("shop")
        field(page, "horizon").fill("7")
        sees(page, "The series")
        click(page, "Train")
        click(page, "Try it", "link")
        field(page, "Series").select_option("south")
        expect(page.locator(".legend span")).to_have_text(["so far", "forecast", "80% band"])
        expect(page.locator(".plot circle")).to_have_count(7)
        expect(page.locator(".plot polygon")).to_be_visible()
        first = rows_of(saved(page, "Save as CSV")[1])[7]
        time, *shown = page.locator("tbody tr").first.locator("td").all_text_contents()
        assert (first["series"], first["time"]) == ("south", time)
        assert list(map(float, shown)) == pytest.approx(
            [float(first[n]) for n in ("prediction", "low", "high")]
        )
