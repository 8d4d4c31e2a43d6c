"""One walk through the console in a second browser."""

from support.browser import PHONE, customers
from support.firefox import firefox
from support.service import eventually

ENTER, RIGHT = "\ue007", "\ue014"


def test_from_a_file_to_its_reasons_its_costs_and_its_report(api, tmp_path):
    (file := tmp_path / "foxes.csv").write_text(customers())
    with firefox(tmp_path / "profile") as tab:
        tab.send("browsingContext.setViewport", context=tab.context, viewport=PHONE)
        tab.open(f"{api.url}/#/train")
        tab.choose_file(file)
        tab.find(".columns", "Left out: it identifies the rows")
        assert tab.evaluate("document.querySelector('.histogram i').clientHeight")["value"] > 0
        assert tab.evaluate("document.documentElement.scrollWidth")["value"] <= PHONE["width"]
        tab.type("select:has(optgroup)", "logistic")
        tab.find(".curl", '"algorithm":"logistic"')
        tab.click("button", "Train")
        tab.click("a", "Try it")
        tab.type(".trying input", f"1{ENTER}")
        tab.find(".answer", "Yes")
        tab.find(".reasons li:first-child", "months")
        tab.click("a", "How good it is")
        tab.type("[type=range]", RIGHT)
        tab.find("output", "above a probability of 40%")

        tab.open(f"{api.url}/console/report.html?model=foxes&version=1")

        def report_is_styled():
            (page,) = tab.send("browsingContext.getTree", root=tab.context)["contexts"]
            frames = [frame["context"] for frame in page["children"] if frame["url"].startswith("blob:")]
            style = (
                "document.querySelector('.grid') && getComputedStyle(document.querySelector('.grid')).display"
            )
            return frames and tab.evaluate(style, frames[0]).get("value") == "grid"

        eventually(report_is_styled)
        assert tab.errors() == []
        own = (api.url, f"blob:{api.url}", "data:")
        assert {url.startswith(own) for url in tab.requests()} == {True}
