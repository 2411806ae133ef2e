"""The web console, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from harness import ENDLESS_QUERY
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.sqlite_only

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page(skep):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        expect.set_options(timeout=30_000)
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith(skep.http) or errors.append(request.url))
        yield page
        assert not errors and page.locator("img").count() == 0


def run_in_editor(page, sql):
    page.fill("#sql", sql)
    page.press("#sql", "Control+Enter")


def test_the_editor(skep, page):
    page.goto(skep.http)
    run_in_editor(
        page,
        f"""create table t(`{MARKUP}` string, n bigint); -- a comment; and more
        insert into t values ('{MARKUP};', 9007199254740993), ('=1+1', -1), (null, 0); select * from t order by n""",
    )
    expect(page.locator("#result td")).to_have_text(["=1+1", "-1", "NULL", "0", MARKUP + ";", "9007199254740993"])
    page.click("#tree details details summary", position={"x": 5, "y": 5})
    expect(page.locator("#tree .column").first).to_contain_text(MARKUP)
    with page.expect_download() as download:
        page.click("#download")
    assert Path(download.value.path()).read_text("utf-8-sig").splitlines()[1:3] == ['"\'=1+1",-1', ",0"]
    run_in_editor(page, "select * from nowhere")
    expect(page.locator("#result .error")).to_contain_text("Table not found")
    expect(page.locator("#run")).to_be_enabled()
    run_in_editor(page, ENDLESS_QUERY)
    expect(page.locator("#status")).not_to_be_empty()
    page.click("#cancel")
    expect(page.locator("#result .error")).to_contain_text("cancelled")


def test_queries_and_sessions(skep, page):
    cursor = skep.connect(username="<b>ada", configuration={"note": MARKUP}).cursor()
    cursor.execute(ENDLESS_QUERY, async_=True)
    page.goto(f"{skep.http}/#queries")
    page.dispatch_event("#query-list tr:has(.running)", "click")
    expect(page.locator("#query-detail")).to_contain_text("output_rows")
    page.dispatch_event("#query-list button", "click")
    expect(page.locator("#query-list .cancelled")).to_be_visible()
    page.click("nav >> text=Sessions")
    expect(page.locator("#session-list tr", has_text="<b>ada")).to_contain_text(f"note={MARKUP}")


def test_storage_offers_the_compaction_statement(skep, page):
    insert = f"insert into t partition (p='{MARKUP}') values (1)"
    skep.run("create table t(n int) partitioned by (p string) stored as orc", insert, insert, insert)
    page.goto(f"{skep.http}/#storage")
    page.click("#storage-chart button.link")
    expect(page.locator("#storage-summary")).to_contain_text("t: ")
    expect(page.locator("#storage-chart td").first).to_contain_text("p=<img")
    page.click("text=Compact")
    page.click("#run")
    expect(page.locator("#status")).to_contain_text("Done")
    assert len(list(skep.warehouse.glob("t/*/*"))) == 1


def test_an_apostrophe_in_a_set_value_does_not_hide_later_statements(skep, page):
    page.goto(skep.http)
    run_in_editor(page, "# it's a job\nset hivevar:owner=Ada's; set hivevar:list='a;b';\nselect \"${owner}\", ${list}")
    expect(page.locator("#result td")).to_have_text(["Ada's", "a;b"])
