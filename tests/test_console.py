"""The console in Chromium."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tailrace.model.definitions import ADMINISTRATOR
from tailrace.model.feeds import NOBODY
from tailrace.server.web import guard
from tests.conftest import program
from tests.far_ends.common import free_port
from tests.harness import PASSWORD, PATIENCE, Server, wait_until

MARKUP = "<img src=x onerror=alert(1)><b>it's</b>"
NAME = "<i>it's</i>"
CHART = "#chart canvas"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page():
    """It fails the test if it loads anything from elsewhere, or has an error of its own."""
    with sync_playwright() as playwright:
        # Playwright turns off the cache of pages for Back and Forward, which users have.
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), ignore_default_args=["--disable-back-forward-cache"]
        )
        page, faults = browser.new_page(), []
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
        sql.execute("ALTER SYSTEM SET workers = 2")
        sql.execute("CREATE STREAM keyed (k int, ts timestamp CQTIME)")
        sql.execute(
            "DECLARE counts CURSOR FOR SELECT k, count(*) FROM keyed < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY k"
        )
        sql.execute("INSERT INTO keyed VALUES (1, '2026-01-05'), (1, '2026-01-05 00:00:01')")
        page.keyboard.press("Alt+5")
        expect(page.locator("#partitions tbody")).to_contain_text("keyed", timeout=60_000)
        expect(page.locator("#workers tbody tr")).to_have_count(2)
        sql.execute("CLOSE counts; DROP STREAM keyed")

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


PRIVATE = "private"
DRAFT = f"SELECT '{PRIVATE} draft'"


@pytest.fixture
def guarded(tmp_path):
    """A server with a password and the roles ann and bob, whose console has the same address after a restart."""
    with Server(tmp_path, "--http-port", str(free_port()), "--password", PASSWORD) as server:
        administer(server, f"CREATE USER ann PASSWORD '{PASSWORD}' SUPERUSER; CREATE USER bob PASSWORD '{PASSWORD}'")
        yield server


def administer(server, statements):
    with server.connect() as sql:
        sql.execute(statements)


def address(server):
    return f"http://127.0.0.1:{server.ports['http']}/"


def restart(server):
    server.stop()
    server.start()


def editor(page):
    return page.locator("#sql")


def sign_in(page, user):
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="SQL").click()
    expect(editor(page)).to_be_visible()


def sign_out(page):
    page.get_by_role("button", name="Sign out").click()


def stored(page):
    return page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}, document.cookie, history.state])")


def everything(page):
    """Hidden elements count too."""
    values = page.evaluate("[...document.querySelectorAll('input, textarea, select')].map(each => each.value).join()")
    return page.content() + values + stored(page)


def leave_traces(page):
    """Put the word PRIVATE in every view, a chart, a message, an error, the undo history and the editor."""
    run(
        page,
        f"""CREATE STREAM {PRIVATE} (v integer, ts timestamp CQTIME);
        CREATE STREAM {PRIVATE}_sums AS SELECT sum(v) FROM {PRIVATE} < VISIBLE 5 ADVANCE 5 >;
        INSERT INTO {PRIVATE} VALUES (1, '2026-01-05'), (2, '2026-01-04'); DROP TABLE IF EXISTS {PRIVATE}_table;
        SELECT '{PRIVATE} key' AS k, 1 AS {PRIVATE}_value, timestamp '2026-01-05' AS ts; SELECT {PRIVATE}_column""",
    )
    expect(page.locator("#error")).to_contain_text(PRIVATE)
    page.get_by_role("button", name="Chart").click()
    for place in ("#rows", "#chart", "#value", "#examples"):
        expect(page.locator(place)).to_contain_text(re.compile(f"{PRIVATE}|Moving average"))
    for view in ("Plan", "Queries", "Streams"):
        page.get_by_role("link", name=view).click()
        expect(page.locator(f"#{view.lower()}")).to_contain_text(PRIVATE)
    page.get_by_role("button", name=PRIVATE, exact=True).click()
    expect(page.locator("#refused")).to_contain_text(PRIVATE)
    page.get_by_role("link", name="SQL").click()
    editor(page).fill(DRAFT)


def expect_no_traces(page):
    expect(page.get_by_label("Password")).to_be_visible()
    assert PRIVATE not in everything(page)
    sign_in(page, "bob")
    for _ in range(3):
        editor(page).press("Control+z")
        assert PRIVATE not in everything(page)
    expect(page.locator(CHART)).to_have_count(0)
    page.reload()
    expect(editor(page)).to_be_visible()
    assert PRIVATE not in everything(page)


def forget_token(page, server):
    """The server treats a token that has expired as one that it does not know."""
    token = page.evaluate("JSON.parse(sessionStorage.login).token")
    assert page.request.post(f"{address(server)}console/logout", data={"token": token}).ok


def restart_and_reload(page, server):
    """The page learns nothing until it is loaded again, with its old token."""
    page.route("**/console/check", lambda route: route.abort())
    restart(server)
    page.reload()
    expect(page.locator("#trouble")).to_contain_text("Cannot sign in")
    expect(editor(page)).to_have_value("")
    page.unroute("**/console/check")


ENDINGS = {
    "sign-out": lambda page, server: sign_out(page),
    "expiry": forget_token,
    "new password": lambda page, server: administer(server, f"ALTER USER ann PASSWORD '{PASSWORD}'"),
    "restart": lambda page, server: restart(server),
    "restart and reload": restart_and_reload,
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_text_and_results_belong_to_the_role_that_made_them(page, guarded, end):
    page.goto(address(guarded))
    sign_in(page, "ann")
    editor(page).fill(DRAFT)
    end(page, guarded)
    sign_in(page, "ann")
    expect(editor(page)).to_have_value(DRAFT)
    leave_traces(page)
    end(page, guarded)
    expect_no_traces(page)


def test_back_does_not_bring_back_another_roles_page(page, guarded):
    page.goto(address(guarded))
    sign_in(page, "ann")
    leave_traces(page)
    page.goto(f"{address(guarded)}index.html")
    sign_out(page)
    sign_in(page, "bob")
    page.evaluate("history.go(-2)")
    expect(page).to_have_url(f"{address(guarded)}#sql")
    expect(editor(page)).to_be_visible()
    assert PRIVATE not in everything(page)


def test_a_page_whose_sign_in_has_ended_leaves_the_tabs_newer_one_alone(page, guarded):
    """So stands a page that Back has brought out of the cache, until it is reloaded."""
    page.goto(address(guarded))
    sign_in(page, "ann")
    change_over = """async password => {
        const post = (route, fields) => fetch(`console/${route}`, {method: "POST", body: JSON.stringify(fields)});
        const {token} = JSON.parse(sessionStorage.getItem("login"));
        sessionStorage.setItem("login", await (await post("login", {user: "bob", password})).text());
        post("logout", {token});
    }"""
    with page.expect_event("load"):
        page.evaluate(change_over, PASSWORD)
    assert "login" in stored(page)
    expect(editor(page)).to_be_visible()


def test_a_new_role_of_the_same_name_is_another_role(page, guarded):
    page.goto(address(guarded))
    sign_in(page, "bob")
    editor(page).fill(DRAFT)
    administer(guarded, f"DROP USER bob; CREATE USER bob PASSWORD '{PASSWORD}'")
    expect_no_traces(page)


def test_a_password_in_sql_is_never_stored(page, guarded):
    page.goto(address(guarded))
    sign_in(page, "ann")
    for before, after in (
        ("CREATE USER boss PASWORD '", "'"),  # A statement with a typo has a password too.
        ("CREATE SINK k FROM s TO 'mqtt://boss:", "@127.0.0.1/out'"),
        ("WITH (authorization = '", "')"),
        ("CREATE USER boss PASSWORD '", "'"),
    ):
        editor(page).fill(before)
        for key in f"§hush{after}":
            editor(page).press_sequentially(key)
            assert "§" not in stored(page)
    editor(page).fill("'§hush'")
    assert "§" not in stored(page)
    editor(page).fill(DRAFT)
    page.reload()
    expect(editor(page)).to_have_value(DRAFT)

    run(page, f"CREATE USER boss PASSWORD '{PRIVATE}'")
    expect(page.locator("#messages")).to_contain_text("CREATE ROLE")
    restart(guarded)
    expect_no_traces(page)


def test_a_server_without_a_password_keeps_the_page_until_it_has_one(page, guarded):
    with_password, guarded.flags = guarded.flags, guarded.flags[:2]
    restart(guarded)
    page.goto(address(guarded))
    expect(editor(page)).to_be_visible()
    leave_traces(page)
    before = stored(page)
    restart(guarded)
    wait_until(lambda: stored(page) != before)
    expect(editor(page)).to_have_value(DRAFT)
    expect(page.locator("#error")).to_contain_text(PRIVATE)
    guarded.flags = with_password
    restart(guarded)
    expect_no_traces(page)


def test_a_page_that_only_checks_its_token_falls_idle(monkeypatch):
    async def think(*_):
        return ADMINISTRATOR

    clock = SimpleNamespace(hours=0)
    monkeypatch.setattr(guard, "time", SimpleNamespace(monotonic=lambda: clock.hours * 3600))
    logins = guard.Logins(SimpleNamespace(think=think, access=SimpleNamespace(check=None), catalog=None))
    (used, _), (idle, _) = (asyncio.run(logins.log_in(NOBODY)) for _ in range(2))
    clock.hours = 11
    assert logins.role_of(used) is ADMINISTRATOR and logins.holds(idle)
    clock.hours = 13
    assert logins.holds(used) and not logins.holds(idle)
