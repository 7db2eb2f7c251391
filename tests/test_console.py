"""The console in Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import program
from tests.harness import PASSWORD, PATIENCE, Server, wait_until

MARKUP = "<img src=x onerror=alert(1)><b>it's</b>"
NAME = "<i>it's</i>"
CHART = "#chart canvas"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page():
    """It fails the test if it loads anything from elsewhere, or has an error of its own."""
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=program("chromium")).new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults


def run(page, sql):
    page.keyboard.press("Alt+1")
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")


def picture(page):
    return page.locator(CHART).evaluate("canvas => canvas.toDataURL()")


def test_a_visit(page, tmp_path):
    with Server(tmp_path, "--password", PASSWORD) as server, server.connect() as sql:

        def running():
            return sql.execute("SELECT count(*) FROM tcq_queries").fetchone()[0]

        page.goto(f"http://127.0.0.1:{server.ports['http']}/#plan")
        for password, seen in (("wrong", "password authentication failed"), (PASSWORD, "The plan is empty")):
            page.get_by_label("Password").fill(password)
            page.keyboard.press("Enter")
            expect(page.get_by_text(seen)).to_be_visible()

        run(page, f'CREATE STREAM "{NAME}" (k text, v float, ts timestamp CQTIME); SELECT 1 + 1 AS two')
        expect(page.locator("#rows td")).to_have_text("2")
        page.get_by_label("Examples").select_option(label="Moving average of v")
        page.get_by_role("button", name="Run").click()
        expect(page.get_by_text("Waiting for rows")).to_be_visible()
        pictures = set()
        for second in range(4):
            rows = "(%s, %s, %s), ('plain', 1, %s)"
            sql.execute(
                f'INSERT INTO "{NAME}" VALUES {rows}', [MARKUP, second**2, *[f"2026-01-05 00:00:0{second}"] * 2]
            )
            if second:
                expect(page.locator("#count")).to_have_text(f"{2 * second} rows")
                wait_until(lambda: picture(page) not in pictures)
                pictures.add(picture(page))
        expect(page.locator(".u-label")).to_have_text(["Time", MARKUP, "plain"])
        page.get_by_role("button", name="Table").press("Enter")
        expect(page.locator("#rows td").first).to_have_text(MARKUP)

        sql.execute(f'INSERT INTO "{NAME}" VALUES (%s, 0, %s)', [MARKUP, "2020-01-01"])
        page.keyboard.press("Alt+2")
        page.get_by_role("button", name=NAME).press("Enter")
        expect(page.locator("#refused tbody")).to_contain_text(re.compile(f"would have admitted it{re.escape(MARKUP)}"))
        page.keyboard.press("Alt+3")
        expect(page.locator("#queries")).to_contain_text(f"the clock of stream {NAME} to reach 2026-01-05 00:00:04")
        sql.execute(f"""DECLARE other CURSOR FOR SELECT v FROM "{NAME}" WHERE k = '<b>'""")
        page.get_by_role("link", name="Plan").click()
        expect(page.locator(".operator").first).to_have_text(f"scan2 queriesstream {NAME}0 → 0 rows/s")
        expect(page.locator(".graph svg > path")).to_have_count(6)
        assert page.locator("main img, main i").count() == 0

        run(page, "SELECT '😀',\n  nothing FROM tcq_streams")
        expect(page.locator("#error")).to_contain_text('ERROR 42703: column "nothing" does not existLine 2, column 3')
        expect(page.locator(".fault")).to_have_text("nothing")
        wait_until(lambda: running() == 1)

        run(page, f'SELECT v FROM "{NAME}"')
        expect(page.locator("#state")).to_have_text("Live")
        sql.execute(f"""INSERT INTO "{NAME}" SELECT 'x', n, '2026-01-05 00:00:04' FROM generate_series(1, 300000) n""")
        expect(page.locator("#count")).to_have_text("300,000 rows · showing only the latest 200")
        expect(page.locator("#rows td").last).to_have_text("300000")

        run(page, f'SELECT k, v, ts FROM "{NAME}"')
        expect(page.locator("#state")).to_have_text("Live")
        later = f"""INSERT INTO "{NAME}" SELECT least(n, 13), 1234567, timestamp '2026-01-06' + n * interval '1 s'"""
        for numbers in ("1, 12", "13, 60"):
            sql.execute(f"{later} FROM generate_series({numbers}) n")
        expect(page.locator(".u-legend")).to_contain_text("2026-01-06 00:01:00131,234,567")

        run(page, "SELECT 1; SELECT count(*) FROM generate_series(1, 100000000000)")
        expect(page.locator("#count")).to_have_text("1 row")
        expect(page.locator("#state")).to_have_text("Running")
        page.keyboard.press("Escape")
        expect(page.locator("#state")).to_have_text("Stopped")

        run(page, f'SELECT v FROM "{NAME}"')
        wait_until(lambda: running() == 2)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        expect(page.locator("body")).not_to_have_css("background-color", light)
        page.close()
        wait_until(lambda: running() == 1)
        server.stop()
        assert "Traceback" not in server.log.read_text()
