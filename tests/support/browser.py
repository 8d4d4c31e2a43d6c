"""The console in a real browser, as a person uses it."""

import contextlib
import io
import json
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

PHONE = {"width": 375, "height": 700}
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def visit(browser, url, refusals=()):
    """At a phone's width. Chromium logs an error for each answer with an error's status: the `refusals`."""
    errors, asked = [], []
    with browser.new_context(viewport=PHONE) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        assert "script-src 'self';" in page.goto(url).headers["content-security-policy"]
        yield page
        fits(page)
    expected = tuple(f"the server responded with a status of {status}" for status in refusals)
    assert [error for error in errors if not any(words in error for words in expected)] == []
    assert [address for address in asked if not address.startswith("/".join(url.split("/")[:3]))] == []


def fits(page):
    """Nothing is wider than the phone."""
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def go(page, address):
    fits(page)
    page.evaluate("address => location.hash = address", f"#/{address}")


def drop(page, name, content, zone=""):
    content = content.encode() if isinstance(content, str) else content
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("label.drop", has_text=zone).first.locator("input").set_input_files(file)


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def field(page, name):
    return page.get_by_label(name, exact=True)


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def stroke(page, canvas, start, end):
    """Drags between two places, given as shares of the canvas."""
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    for step, (x, y) in (page.mouse.down, start), (page.mouse.up, end):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
        step()


def sees(page, text):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()


def saved(page, button):
    """The name and the content of the file that a button saves."""
    with page.expect_download() as download:
        click(page, button)
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def run_curl(page, route, folder):
    shown = page.locator(".curl pre", has_text=route).last.text_content()
    return json.loads(subprocess.check_output(f"{shown} -s --noproxy '*'", shell=True, cwd=folder))


def png(pixels):
    Image.fromarray(np.asarray(pixels).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def customers(rows=300, seed=0, months=0):
    """A CSV file in which short stays and monthly contracts make customers leave."""
    random = np.random.default_rng(seed)
    stays, contracts = random.integers(1, 60, rows), random.choice(["monthly", "yearly"], rows)
    leaves = random.normal(stays - 15 * (contracts == "monthly"), 8) < 12
    return "customerID,months,contract,left\n" + "".join(
        f"c{seed}-{row},{stays[row] + months},{contracts[row]},{'Yes' if leaves[row] else 'No'}\n"
        for row in range(rows)
    )
