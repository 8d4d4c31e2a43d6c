"""From a file to a job, in the console."""

import json

import numpy as np
from playwright.sync_api import expect

from support.browser import click, customers, drop, field, go, png, run_curl, sees, unfold, visit
from support.service import ENDLESS, LINE, ok

NAME = "<b>it's $(size)"
FRUIT = f"id,{NAME},2024,same,kind\n" + "".join(
    f"{row},{row % 10},{-999 if row % 25 == 0 else row % 37},1,{['<img src=x>', 'plum'][row % 10 < 5]}\n"
    for row in range(120)
)


def ticked(page):
    expect(page.locator(".workbench[aria-busy], [inert]")).to_have_count(0)
    return page.locator(".columns input:checked").evaluate_all(
        "all => all.map(box => box.ariaLabel.slice(4))"
    )


def shown_request(page):
    command = page.locator(".curl pre", has_text="/train").text_content()
    return json.loads(command.partition("--json '")[2][:-1].replace("'\\''", "'"))


def stored(api, file_name):
    datasets = api.get("/datasets", limit=1000)["items"]
    return [each for each in datasets if each["source"]["file_name"] == file_name]


def inputs(api, model, version=1):
    version = api.get(f"/models/{model}/versions/{version}")
    return [column["name"] for column in version["inputs"] if not column.get("unused")]


def test_the_ticks_are_what_is_used_and_a_new_reading_keeps_the_settings(browser, api, tmp_path):
    (file := tmp_path / "my 'fruit', ripe.csv").write_text(FRUIT)
    with visit(browser, f"{api.url}/#/train", refusals=[422]) as page:
        drop(page, "empty.csv", "a,b\n")
        expect(page.get_by_role("alert")).to_contain_text("no rows")
        drop(page, file.name, FRUIT)
        sees(page, "Left out: it identifies the rows")
        assert ticked(page) == [NAME, "2024", "kind"]
        expect(page.get_by_role("img", name="plum: 50%; <img src=x>: 50%")).to_be_visible()
        expect(page.get_by_role("cell", name="-999")).to_be_visible()

        field(page, "Model name").fill("ticked")
        field(page, "Algorithm").select_option("mlp")
        field(page, "Use id").check()
        field(page, f"Use {NAME}").uncheck()
        unfold(page, "Parameters")
        field(page, "hidden").fill("64")
        unfold(page, "Splitting")
        field(page, "order_by").select_option("2024")
        unfold(page, "Promotion")
        field(page, "promote").select_option("never")
        before = shown_request(page)
        assert before | {"dataset": ""} == {
            "model": "ticked",
            "algorithm": "mlp",
            "target": "kind",
            "dataset": "",
            "params": {"hidden": [64]},
            "order_by": "2024",
            "promote": "never",
            "features": ["id", "2024"],
        }
        click(page, "Read -999 as missing")
        sees(page, "4.2% missing")
        (dataset,) = stored(api, file.name)
        assert shown_request(page) == before | {"dataset": dataset["id"]}
        assert ticked(page) == ["id", "2024", "kind"]
        assert run_curl(page, "/datasets", tmp_path)["sha256"] == dataset["sha256"]
        unfold(page, "Parameters")
        field(page, "hidden").fill("many")
        click(page, "Train")
        expect(page.get_by_role("alert")).to_contain_text("params.hidden")

        # Another file starts afresh, and a model without a target takes every column.
        unfold(page, "How to read the file")
        field(page, "missing").fill('["-999", "n/a"]')
        field(page, "decimal").select_option(",")
        sees(page, "missing -999, n/a")
        sees(page, "decimal ,")
        drop(
            page,
            "faithful.csv",
            "eruptions,waiting\n" + "".join(f"{i % 4}.125,{50 + i}\n" for i in range(40)),
        )
        expect(page.get_by_role("cell", name="1.125")).to_be_visible()
        expect(page.locator("summary .badge")).to_have_count(0)
        field(page, "Algorithm").select_option("kmeans")
        assert ticked(page) == ["eruptions", "waiting"]
        click(page, "Train")
        sees(page, "Version 1 is live")
        assert inputs(api, "faithful") == ["eruptions", "waiting"]
        assert page.locator("main img, main b").count() == 0

        go(page, "datasets")
        row = page.get_by_role("row").filter(has_text="faithful.csv")
        row.get_by_role("link", name="Train on it").click()
        expect(field(page, "Model name")).to_have_value("faithful-2")
        go(page, "datasets")
        row.get_by_role("button", name="Delete").click()
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        sees(page, "faithful.csv was deleted")
        assert stored(api, "faithful.csv") == []


def test_no_model_is_replaced_unawares_and_a_new_version_keeps_the_settings(browser, api):
    leaky = "price,size,copy,note\n" + "".join(
        f"{3 * i % 101},{i % 7},{3 * i % 101},{i % 3}\n" for i in range(99)
    )
    settings = {"algorithm": "least_squares", "target": "price", "params": {"ridge": 0.5}, "ignore": ["note"]}
    api.train(model="sales.berlin", dataset=api.upload(leaky.encode())["id"], **settings)
    api.train(model="model", **LINE)
    with visit(browser, f"{api.url}/#/train") as page:
        for file, name in ("sales.paris.csv", "sales.paris"), ("販売.csv", "model-2"):
            drop(page, file, leaky)
            expect(field(page, "Model name")).to_have_value(name)
        api.train(model="model-2", **LINE)  # by someone else, meanwhile
        click(page, "Train")
        sees(page, "The model model-2 exists.")
        assert sum(job["model"] == "model-2" for job in api.get("/jobs")["items"]) == 1
        field(page, "Model name").fill("sales.berlin")
        sees(page, "may replace version 1 as the live one")

        go(page, "models/sales.berlin")
        click(page, "Train a new version", "link")
        sees(page, "The settings are those of version 1")
        drop(page, "march.csv", leaky)
        sees(page, "march.csv")
        assert ticked(page) == ["price", "size", "copy"]
        assert shown_request(page).items() >= (settings | {"model": "sales.berlin"}).items()

        go(page, "models/sales.berlin/1")
        expect(page.locator(".warnings.serious")).to_contain_text("'copy' alone gives the target away")
        click(page, "Leave copy out", "link")
        expect(field(page, "Use copy")).not_to_be_checked()
        click(page, "Train a new version")
        sees(page, "Version 2 was held back, and version 1 is live now.")
        assert inputs(api, "sales.berlin", 2) == ["size"]


def test_every_algorithm_has_a_form_and_several_targets_are_tuned_tried_and_deleted(browser, api):
    rows = "x,twice,less\n" + "".join(f"{x},{2 * x},{100 - x}\n" for x in range(40))
    with visit(browser, f"{api.url}/#/train?dataset={api.upload(rows.encode())['id']}") as page:
        commands = field(page, "Algorithm").evaluate(
            """select => [...select.options].map(option => {
                option.selected = true;
                select.dispatchEvent(new Event("input", { bubbles: true }));
                return select.form.querySelector(".curl pre").textContent;
            })"""
        )
        for entry in api.get("/algorithms")["items"]:
            assert any(f'"algorithm":"{entry["name"]}"' in command for command in commands)
        field(page, "Algorithm").select_option("least_squares")
        field(page, "Model name").fill("two-targets")
        unfold(page, "further targets")
        page.get_by_role("group", name="Further targets").get_by_label("twice").check()
        unfold(page, "Tuning")
        field(page, "Choose the parameters by cross-validation").check()
        grid = page.get_by_role("group", name="grid")
        grid.get_by_role("button", name="Add").click()
        grid.get_by_label("Name").fill("ridge")
        grid.get_by_label("Value").fill("0, 1e3")
        assert shown_request(page)["tune"] == {"grid": {"ridge": [0, 1000]}}
        click(page, "Train")
        click(page, "Try it", "link")
        field(page, "x").fill("10")
        click(page, "Predict")
        expect(page.locator(".answer")).to_have_text(["90", "20"])

        go(page, "models/two-targets")
        click(page, "Delete the model")
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page).to_have_url(f"{api.url}/#/models")
        assert api.http.get("/models/two-targets").status_code == 404


def test_a_folder_of_pictures_is_packed_and_read(browser, api, tmp_path):
    random = np.random.default_rng(0)
    for label in "dark", "hell ü":
        (folder := tmp_path / "shades" / label).mkdir(parents=True)
        for number in range(6):
            (folder / f"{number}.png").write_bytes(
                png(random.integers(0, 99, (6, 6)) + 150 * (label != "dark"))
            )
    with visit(browser, f"{api.url}/#/train") as page:
        # Only the browser itself can drag a folder.
        box, devtools = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
        data = {"items": [], "files": [str(tmp_path / "shades")], "dragOperationsMask": 1}
        for kind in "dragEnter", "dragOver", "drop":
            devtools.send(
                "Input.dispatchDragEvent",
                {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data},
            )
        sees(page, "12 pictures of 6 × 6")
        sees(page, "hell ü 50%")
        field(page, "Algorithm").select_option("pca")
        assert ticked(page) == []
        click(page, "Train")
        click(page, "Try it", "link")
        page.locator("input[webkitdirectory]").set_input_files(tmp_path / "shades")
        expect(page.get_by_role("cell", name="shades/hell ü/5.png")).to_be_visible()
        expect(page.locator(".plot circle")).to_have_count(12)


def test_a_job_is_watched_cancelled_and_tried_again(browser, api):
    endless = {name: value for name, value in ENDLESS.items() if name != "rows"}
    job = ok(
        api.submit(wait=0, dataset=api.upload(json.dumps(ENDLESS["rows"]).encode())["id"], **endless), 202
    )
    with visit(browser, f"{api.url}/#/jobs/{job['id']}") as page:
        points = page.locator("polyline").get_attribute("points")
        expect(page.locator("polyline")).not_to_have_attribute("points", points)
        click(page, "Cancel")
        click(page, "Try again")
        expect(page).not_to_have_url(f"{api.url}/#/jobs/{job['id']}")
        again = page.url.rpartition("/")[2]
        assert api.get(f"/jobs/{again}/request") == api.get(f"/jobs/{job['id']}/request")
        go(page, "jobs")
        row = page.get_by_role("row").filter(has=page.locator(f"[href$={again}]"))
        expect(row).to_contain_text("running")
        ok(api.http.post(f"/jobs/{again}/cancel"))
        expect(row).to_contain_text("cancelled")
        row.get_by_role("link").click()
        click(page, "Change it first", "link")
        sees(page, "epochs 1000000")


def test_a_failed_job_is_mended_and_sent_again(browser, api):
    data = api.upload(b"x,w,y\n1,1,2\n2,-1,4\n3,1,6\n4,2,8\n")["id"]
    job = ok(api.submit(wait=0, dataset=data, algorithm="least_squares", target="y", weight="w"), 202)
    with visit(browser, f"{api.url}/#/jobs/{job['id']}") as page:
        expect(page.get_by_role("alert")).to_contain_text("row 1")
        click(page, "Change it first", "link")
        unfold(page, "weight w")
        field(page, "weight").select_option("none")
        click(page, "Train")
        sees(page, "Version 1 is live")
        assert inputs(api, job["model"]) == ["x", "w"]


def test_the_leaderboard_fills_in_while_the_search_runs(browser, api):
    # The quick combination ends, and the other never does.
    tune = {"grid": {"epochs": [1, ENDLESS["params"]["epochs"]]}, "folds": 2}
    job = ok(
        api.submit(wait=0, **ENDLESS | {"params": {"mode": "stochastic", "tolerance": 0}, "tune": tune}), 202
    )
    with visit(browser, f"{api.url}/#/jobs/{job['id']}") as page:
        expect(page.locator(".bars li")).to_contain_text(["epochs: 1"])
        sees(page, "By rmse in cross-validation: lower is better.")
        click(page, "Cancel")
        click(page, "Try again")
        sees(page, "The settings are those of the earlier job")  # its rows came with the request


def test_by_keyboard_alone_from_a_dataset_past_the_leaderboard_to_an_answer(browser, api):
    def reach(target):
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def use(target, keys="Enter"):
        reach(target)
        page.keyboard.press(keys)

    with visit(browser, f"{api.url}/#/models") as page:
        use(page.get_by_role("link", name="Train", exact=True))
        with page.expect_file_chooser() as chooser:
            use(page.locator(".drop input"), "Space")
        chooser.value.set_files(
            {"name": "typed.csv", "mimeType": "text/csv", "buffer": customers(100).encode()}
        )
        use(field(page, "Use contract"), "Space")
        use(page.locator("summary", has_text="Promotion"))
        reach(field(page, "time_limit"))
        page.keyboard.type("1\n")
        sees(page, "Version 1 is live")
        expect(page.locator(".bars")).to_contain_text("gradient_boosting")
        use(page.get_by_role("link", name="Try it"))
        reach(field(page, "months"))
        page.keyboard.type("1\n")
        expect(page.locator(".answer")).to_have_text("Yes")
        expect(page.locator(".answer")).to_be_in_viewport()
        assert inputs(api, "typed") == ["months"]
