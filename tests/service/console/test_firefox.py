"""One walk through the console in a second browser."""

from playwright.sync_api import expect

from support.browser import click, customers, drop, field, fits, sees, visit


def test_from_a_file_to_its_reasons_its_costs_and_its_report(firefox, api):
    with visit(firefox, f"{api.url}/#/train") as page:
        drop(page, "foxes.csv", customers())
        sees(page, "Left out: it identifies the rows")
        assert page.locator(".histogram i").last.bounding_box()["height"] > 0
        field(page, "Algorithm").select_option("logistic")
        fits(page)
        click(page, "Train")
        click(page, "Try it", "link")
        field(page, "months").fill("1")
        click(page, "Predict")
        expect(page.locator(".answer")).to_have_text("Yes")
        expect(page.locator(".reasons li").first).to_contain_text("months")
        click(page, "How good it is", "link")
        field(page, "Cost of missing it").press("ArrowRight")
        sees(page, "above a probability of 40%")
        click(page, "Open the report", "link")
        expect(page.frame_locator("iframe").get_by_text("Confusion matrix")).to_be_visible()
