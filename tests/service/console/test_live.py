"""A model in use, in the console: which version is live, how it does, and who may see it."""

import re

from playwright.sync_api import expect

from support.browser import click, customers, drop, field, fits, go, saved, sees, unfold, visit
from support.service import LINE, Service, command, ok


def test_live_moves_one_step_at_a_time_and_never_unasked_to_an_incompatible_version(browser, api):
    jobs = [api.train(model="steps", **LINE, params={"ridge": ridge}) for ridge in (0, 1, 2)]
    api.train(model="steps", **LINE | {"target": "x"})

    def live():
        return api.get("/models/steps")["aliases"]["live"]

    with visit(browser, f"{api.url}/#/models/steps") as page:
        expect(page.get_by_role("row").filter(has_text="Version 1")).to_contain_text("ridge 0 (not 2)")
        page.get_by_role("button", name="Roll back to version 2").dblclick(delay=150)
        sees(page, "Version 2 is live.")
        expect(page.get_by_role("button", name="Roll back to version 1")).to_be_visible()
        assert live() == 2

        for answer, expected in ("Cancel", 2), ("Promote anyway", 4):
            click(page, "Promote version 4")
            expect(page.get_by_role("dialog")).to_contain_text("its target is 'x', not 'y'")
            click(page, answer)
            expect(page.locator("[aria-busy]")).to_have_count(0)
            assert live() == expected

        go(page, f"jobs/{jobs[0]['id']}")
        sees(page, "Version 1 went live, but version 4 is live now.")
        ok(api.http.put("/models/steps/aliases/live", json={"version": 1}))
        sees(page, "Version 1 is live.")


def test_drift_outcomes_and_a_canary(browser, api):
    data = api.upload(customers().encode())["id"]
    settings = {"model": "leaving", "dataset": data, "algorithm": "logistic", "target": "left"}
    api.train(**settings, params={"C": 1e-4})
    api.train(**settings, promote="never")
    with visit(browser, f"{api.url}/#/models/leaving/1/use") as page:
        drop(page, "few.csv", customers(25, seed=1), "to score")
        sees(page, "Cannot tell yet: drift needs 30 scored rows, and this version has 25.")
        drop(page, "later.csv", customers(175, seed=2, months=100), "to score")
        months = page.locator(".compared li").first
        expect(months).to_have_text(re.compile(r"monthsdriftedover [\d.]+: 0% → 87\.5%"))
        drop(page, "truth.csv", customers(30, seed=1), "of outcomes")
        sees(page, "25 outcomes matched a recorded answer. 5 had none")
        accuracy = api.get("/models/leaving/versions/1/performance")["metrics"]["accuracy"]
        sees(page, f"accuracy{accuracy:g}tested")
        expect(page.locator(".plot circle")).not_to_have_count(0)

        go(page, "models/leaving")
        click(page, "Canary version 2")
        field(page, "Share of the calls").fill("25")
        shadow = page.get_by_label("It also scores every recorded call")
        shadow.uncheck()
        click(page, "Start the trial")
        sees(page, "Version 2 answers 25% of the calls")
        click(page, "Change its share")
        expect(shadow).not_to_be_checked()
        shadow.check()
        click(page, "Start the trial")
        sees(page, "Version 2 scores each recorded call")
        trials = api.get("/models/leaving")["trials"]
        assert trials == {"live": {"canary": {"version": 2, "share": 0.25}, "shadow": 2}}
        unfold(page, "Score a file with both")
        drop(page, "both.csv", customers(seed=3), "to score")
        sees(page, "Version 2 answered 300 of 300 rows")
        drop(page, "truth.csv", customers(seed=3), "of outcomes")
        sees(page, "Version 2 is better")
        fits(page)
        click(page, "Make version 2 live")
        sees(page, "Version 2 is live.")
        assert api.get("/models/leaving")["trials"] == {}


def test_keys_under_a_proxys_prefix(browser, api, tmp_path):
    source = api.train(customers(25).encode(), algorithm="logistic", target="left")
    service = Service(tmp_path, "--no-worker", root_path="/ml")
    slow, admin = (
        command("keys", "create", *flags, data_dir=service.data_dir).stdout.strip()
        for flags in (["--scope", "predict", "--rate", "1"], ["--scope", "admin"])
    )
    with service, visit(browser, f"{service.url}/ml/", refusals=[401, 403, 429]) as page:
        for name in "one", "two", "three":
            files, header = {"file": api.artifact(source)}, {"Authorization": f"Bearer {admin}"}
            ok(service.http.post(f"/models/{name}/versions", files=files, headers=header), 201)
        for typed, reason in ("wrong", "keys create"), (slow, "is not known"):
            expect(page.get_by_role("dialog")).to_contain_text(reason)
            page.keyboard.type(f"{typed}\n")
        click(page, "Try two", "link")
        click(page, "Predict")
        expect(page.locator(".reasons")).to_be_visible()
        assert slow not in page.content()

        click(page, "How good it is", "link")
        click(page, "Open the report", "link")
        expect(page.get_by_role("dialog")).to_contain_text("scope train")
        page.keyboard.type(f"{admin}\n")
        report = page.frame_locator("iframe")
        notes, serious = (report.locator(f".warnings.{level}") for level in ("note", "serious"))
        expect(notes).to_have_css("border-left-color", "rgb(154, 165, 177)")
        expect(serious).to_have_css("border-left-color", "rgb(180, 35, 24)")
        fits(page.frames[1])
        assert b"version 1" in saved(page, "Save the report")[1]

        click(page, "modelkiln", "link")
        click(page, "Sign out")
        sees(page, "Signed out")
        assert page.evaluate("sessionStorage.length") == 0
