"""POST /feeds/NAME."""

import base64
import gzip
import http.client
import json
import socket
import ssl
import zlib
from functools import partial
from urllib.parse import quote

import pytest

from tailrace.formats import inflating
from tailrace.model.errors import SqlError
from tests.harness import PASSWORD, PATIENCE, Server, wait_until

# Parameters name their tests, and each of pytest's processes must find the same names.
GZIP = partial(gzip.compress, mtime=0)
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
CSV = b"ts;n\n2026-01-05 09:00;1\n2026-01-05 09:01;2"
OBJECTS = [{"n": 1, "ts": "2026-01-05 09:00"}, {"n": 2, "ts": "2026-01-05 09:01"}]
LINES = "\n".join(map(json.dumps, OBJECTS)).encode()
COLUMNS = "(n integer, ts timestamp CQTIME) TYPE ARCHIVED"


def post(link, target, body, headers=FORM):
    link.request("POST", f"/feeds/{target}", body, headers)
    return answer_of(link.getresponse())


def answer_of(response):
    with response:
        return response.status, json.loads(response.read())


def read_answer(raw):
    (response := http.client.HTTPResponse(raw)).begin()
    return answer_of(response)


def begin_post(server, target, *headers):
    raw = server.dial("http")
    raw.sendall("\r\n".join([f"POST /feeds/{target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
    return raw


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def numbers(sql, stream):
    return [n for (n,) in sql.execute(f"SELECT n FROM {stream} ORDER BY n")]


@pytest.fixture
def link(shared_server):
    yield (link := http.client.HTTPConnection("127.0.0.1", shared_server.ports["http"], PATIENCE))
    link.close()


@pytest.fixture
def stream(sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s {COLUMNS}")
    return f"{schema}.s"


def test_each_kind_of_body_needs_nothing_configured(link, sql, stream):
    bodies = [
        ("", CSV, FORM),
        ("", LINES, FORM),
        ("", json.dumps(OBJECTS, indent=2).encode(), FORM),
        ("", GZIP(LINES), FORM),
        ("", GZIP(CSV[:9]) + GZIP(CSV[9:]), {"Content-Encoding": "gzip"}),
        ("", zlib.compress(CSV), {"Content-Encoding": "deflate"}),
        ("", [bytes([each]) for each in GZIP(json.dumps(OBJECTS).encode())], FORM),
        ("", LINES.decode().encode("utf-16-le"), {"Content-Type": "application/x-ndjson; charset=UTF-16LE"}),
        ("?format=csv&DateStyle=DMY&header", b"a,b\n1,5/1/2026\n2,5/1/2026\n", {"Content-Type": "application/json"}),
        (quote("(ts, n)"), b"2026-01-05,1\n2026-01-05,2\n\\advance 2026-01-06\n", {}),
    ]
    for more, body, headers in bodies:
        status, totals = post(link, stream + more, body, headers)
        assert (status, totals["accepted"], totals["refusals"]) == (200, 2, []), body
    assert post(link, stream, json.dumps(OBJECTS[0], indent=2))[1]["accepted"] == 1
    assert post(link, stream, b"")[0] == post(link, stream, b"[]")[0] == 200
    assert numbers(sql, stream) == [1] * 11 + [2] * 10


def test_a_body_of_texts_is_not_misread(link, sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t (a text, b text)")
    post(link, f"{schema}.t", b"1, x\ty\n", {"Content-Type": "text/tab-separated-values"})
    post(link, f"{schema}.t", '{"a": "2", "b": "é"}'.encode("utf-16"))
    post(link, f"{schema}.t?pattern=" + quote(r"(?<a>\d)(?<b>.)"), b'{"n": 3}\n')
    status, answer = post(link, f"{schema}.t", b"a,b,c" + b"4,x,y" + b"5,x,y")
    assert status == 422 and "--data-binary" in answer["hint"]
    assert sql.execute(f"TABLE {schema}.t ORDER BY a").fetchall() == [("1, x", "y"), ("2", "é"), ("3", "}")]
    link.request("PUT", f"/feeds/{schema}.t", b"6,x")
    assert b"-X POST" in link.getresponse().read()


def test_refusals_producers_and_tables(link, sql, schema, stream):
    status, totals = post(link, f"{stream}?producer=p", CSV + b"\n2026-01-05;x")
    assert (status, totals["accepted"], totals["rejected"]) == (200, 2, 1)
    assert [(each["line"], each["sqlstate"]) for each in totals["refusals"]] == [(4, "22P02")]
    totals = post(link, f"{stream}?producer=p&offset=2", CSV)[1]
    assert (totals["accepted"], totals["duplicate"]) == (1, 1)
    assert post(link, stream, b"x,y\n")[0] == 422
    sql.execute(f"CREATE TABLE {schema}.t (n integer PRIMARY KEY, v text)")
    assert post(link, f"{schema}.t?op=op", b"u,1,a\nu,2,b\nu,1,c\nd,2\n")[1]["accepted"] == 4
    assert sql.execute(f"TABLE {schema}.t").fetchall() == [(1, "c")]
    sql.execute(f"DROP TABLE {schema}.t")
    assert post(link, f"{schema}.t?op=op", b"u,1,a\n")[0] == 404


@pytest.mark.parametrize(
    ("more", "body", "headers", "status", "words"),
    [
        ("x", CSV, FORM, 404, "does not exist"),
        ("/x", CSV, FORM, 404, "/feeds/"),
        (quote("; DROP TABLE t"), CSV, FORM, 400, "syntax error"),
        ("?colour=red", CSV, FORM, 400, "not recognized"),
        ("?password=x", CSV, FORM, 400, "Basic"),
        ("", b"ts,x\n1,2026-01-05\n", FORM, 400, "header"),
        ("", CSV, {"Content-Encoding": "gzip"}, 400, "damaged"),
        ("", GZIP(b"1,2026-01-05")[:-2], FORM, 400, "cut off"),
        ("", CSV, {"Content-Encoding": "br"}, 415, "gzip"),
        ("", CSV, {"Content-Type": "multipart/form-data; boundary=x"}, 415, "--data-binary"),
    ],
)
def test_a_failure_has_its_status(link, sql, stream, more, body, headers, status, words):
    given, answer = post(link, stream + more, body, headers)
    assert (given, numbers(sql, stream)) == (status, [])
    assert words in answer["error"]


@pytest.mark.parametrize("header", [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Host": "example.com"}])
def test_a_foreign_page_cannot_post(link, sql, stream, header):
    link.request("POST", f"/feeds/{stream}", CSV, FORM | header)
    assert (link.getresponse().status, numbers(sql, stream)) == (403, [])


def test_a_sender_that_asks_is_told_whether_to_go_on(shared_server, stream):
    headers = (f"Content-Length: {len(CSV)}", "Expect: 100-continue")
    with begin_post(shared_server, f"{stream}x", *headers) as raw:
        assert raw.recv(12) == b"HTTP/1.1 404"
    with begin_post(shared_server, stream, *headers) as raw:
        assert raw.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        raw.sendall(CSV)
        assert read_answer(raw)[1]["accepted"] == 2


def test_rows_flow_as_they_come_and_one_that_is_cut_off_never_counts(shared_server, link, sql, stream):
    with begin_post(shared_server, f"{stream}?producer=p", "Transfer-Encoding: chunked") as raw:
        raw.sendall(chunk(CSV))
        wait_until(lambda: numbers(sql, stream) == [1])
        raw.shutdown(socket.SHUT_WR)
        raw.recv(1000)
    totals = post(link, f"{stream}?producer=p", CSV + b"0")[1]
    assert (totals["duplicate"], numbers(sql, stream)) == (1, [1, 20])


def test_a_body_of_several_windows(link, sql, stream):
    rows = b"".join(b"%d,2026-01-05%b\n" % (n, b" " * 500) for n in range(20_000))
    assert post(link, stream, rows)[1]["accepted"] == 20_000
    assert numbers(sql, stream) == list(range(20_000))


def test_inflation_is_bounded(monkeypatch):
    monkeypatch.setattr(inflating, "FREE_BYTES", 1 << 20)
    sizes = []
    with pytest.raises(SqlError, match="inflates"):
        sizes += map(len, inflating.Inflater().feed(gzip.compress(bytes(10 << 20))))
    assert sum(sizes) <= 4 << 20


def test_a_password_and_rights_under_tls(secure_server):
    def status(user, password):
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        return post(link, "posted", CSV, {"Authorization": f"Basic {login}"} if user else {})[0]

    tls = ssl.create_default_context(cafile=secure_server.authority)
    link = http.client.HTTPSConnection("127.0.0.1", secure_server.ports["http"], timeout=PATIENCE, context=tls)
    with secure_server.connect() as sql:
        sql.execute(f"CREATE STREAM posted {COLUMNS}")
        sql.execute("CREATE USER poster PASSWORD 'first'")
        assert [status(None, ""), status("poster", "x"), status("poster", "first")] == [401, 401, 403]
        sql.execute("GRANT INSERT ON posted TO poster")
        assert status("poster", "first") == status("anyone", PASSWORD) == 200
        sql.execute("ALTER USER poster PASSWORD 'second'")
        assert [status("poster", "first"), status("poster", "second")] == [401, 200]
        sql.execute("REVOKE INSERT ON posted FROM poster")
        assert status("poster", "second") == 403
        sql.execute("DROP STREAM posted")
        sql.execute("DROP USER poster")
    link.close()


def test_a_body_that_stalls_or_meets_a_stop_gets_its_totals(tmp_path):
    with Server(tmp_path, "--authentication-timeout", "2") as server, server.connect() as sql:
        sql.execute(f"CREATE STREAM s {COLUMNS}")
        with begin_post(server, "s", "Content-Length: 1000") as raw:
            raw.sendall(CSV)
            status, totals = read_answer(raw)
            assert (status, totals["accepted"], totals["rejected"]) == (408, 1, 1)
        with begin_post(server, "s", "Content-Length: 1000") as raw:
            raw.sendall(CSV)
            wait_until(lambda: numbers(sql, "s") == [1, 1])
            server.stop()
            status, totals = read_answer(raw)
            # On a slow machine, it may have stalled first.
            assert status in (503, 408) and totals["accepted"] == 1
        assert "Traceback" not in server.log.read_text()
