"""The Markdown and HTML reports. The page is opened in a real browser."""

import json
import math
import re
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from envbisect.experiment.statistics import Estimate
from envbisect.report.words import estimate_json, interval, ratio, shown_ratio
from tests.support.pairs import engines, pair
from tests.support.paths import STORED
from tests.support.workloads import ENGINE

HOSTILE = "<img src=x onerror=alert(1)>|`[a](b)`@someone"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


def opened(browser, file, **options):
    page, trouble = browser.new_page(**options), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, trouble.append)
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
    page.goto(file.as_uri(), wait_until="load")
    assert trouble == [] and page.locator("script, img, a, iframe").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    return page


def test_hostile_names_stay_text(desk, browser):
    old, new, *bench = engines(desk, f"import engine\ndef step(_):\n    spend(engine.COST)\n    yield {HOSTILE!r}")
    (desk.folder / new).rename(desk.folder / f"{HOSTILE}.yml")
    desk.run(old, f"{HOSTILE}.yml", *bench, explain=True)
    out = desk.folder / "envbisect-out"
    # No channel accepts such a package, so its name is put into the stored run.
    for file in (out / "result.json", *out.glob("locks/*.json")):
        file.write_text(file.read_text().replace("engine", f"</title></pre>{HOSTILE}"))
    assert desk.run("report", out).code == 0

    colours = set()
    for options in ({"color_scheme": "light"}, {"color_scheme": "dark", "viewport": {"width": 360, "height": 700}}):
        page = opened(browser, out / "report.html", **options)
        assert page.locator("h1").inner_text().count(HOSTILE) == 2
        assert page.locator("td", has_text=HOSTILE).count() >= 3
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
    journal = next(out.glob("journals/*")).read_text().splitlines()
    samples = sum(
        sample["protocol"]["kind"] != "reference" for line in journal for sample in json.loads(line).get("samples", ())
    )
    assert page.locator(".trace circle").count() == page.locator("section:last-child circle").count() == samples
    assert any(title.startswith("Time by release") for title in page.locator("h2").all_inner_texts())

    tokens = MarkdownIt("commonmark").enable("table").parse((out / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert "html_block" not in {token.type for token in tokens}
    assert not any("@" in child.content for child in inline if child.type == "text")


@pytest.mark.slow
def test_the_matrix_is_a_heat_map(desk, browser):
    arguments = [
        "--vary",
        "engine=1.0,2.0",
        "--vary",
        "filler0=1.0,2.0",
        "--rounds",
        "2",
        "--bench",
        desk.bench(ENGINE),
    ]
    desk.run("matrix", desk.env("base.yml", "engine", "filler0"), *arguments)
    cells = opened(browser, desk.folder / "envbisect-out" / "matrix.html").locator(".heat td").all()
    assert [cell.inner_text() for cell in cells] == ["1.00x", "1.00x", "3.00x", "3.00x"]
    colours = [cell.evaluate("cell => getComputedStyle(cell).backgroundColor") for cell in cells]
    assert colours[0] == colours[1] != colours[2] == colours[3]


@pytest.mark.parametrize("value", [1.5, 3.44501, 3.45499, 9.999, 12.34, 250.4])
def test_a_page_and_the_terminal_round_a_ratio_alike(value):
    found = Estimate(*(math.log(value * scale) for scale in (1, 0.5, 2)), 5)
    assert shown_ratio(estimate_json(found)) == f"{ratio(found)} ({interval(found)})"


@pytest.mark.slow
def test_report_makes_the_same_files_again(desk):
    run, out = desk.run(*engines(desk), explain=True), desk.folder / "envbisect-out"
    written = {name: (out / name).read_text() for name in ("report.md", "report.html")}
    for name in written:
        (out / name).unlink()
    assert desk.run("report", "--verbose").out == run.out
    assert written == {name: (out / name).read_text() for name in written}
    assert desk.run("report", "--markdown").out.strip() == written["report.md"].strip()


def test_reports_carry_no_password_and_no_home_folder(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.folder))
    files = pair(desk, variables=[{"MIRROR": f"https://me:hunter2@{side}.invalid/"} for side in ("a", "b")])
    source = "import os\ndef step(_): spend(0.01 if 'a.invalid' in os.environ['MIRROR'] else 0.03)"
    run = desk.run(*(desk.folder / file for file in files), "--bench", desk.bench(source), explain=True)
    assert run.named == [["MIRROR"]] and "hunter2" not in run.out + run.err
    for file in filter(Path.is_file, (desk.folder / "envbisect-out").rglob("*")):
        assert b"hunter2" not in file.read_bytes(), file
    assert str(desk.folder) not in (desk.folder / "envbisect-out" / "report.md").read_text()


@pytest.mark.parametrize("stored", ["run-format-1", "run-format-2", "run-format-3"])
def test_a_stored_run_folder_opens(desk, stored):
    out = shutil.copytree(STORED / stored, desk.folder / "kept")
    run = desk.run("report", out)
    assert run.code == 0 and re.search(r"1\.2.* 1\.3.*: 3\.00x|1\.3 in place of 1\.2 +3\.00x", run.out)
    page = (out / "report.html").read_text()
    assert "Time by release of engine" in page and "engine 1.3" in page
    assert stored != "run-format-1" or "3.00x" in (out / "matrix.html").read_text()
    assert desk.run("export", "first-slow", "--run", out, "--format", "environment").code == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no finished run"), ("{", "damaged"), ('{"schema": 1}', "damaged"), ('{"schema": 2}', "newer envbisect")],
)
def test_report_refuses_what_is_no_run(desk, content, message):
    if content:
        desk.write("result.json", content)
    run = desk.run("report", ".")
    assert run.code == 2 and message in run.err
