"""The HTTP port without a browser, logs, the memory limit, and the files in docker/."""

import asyncio
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import uuid
from pathlib import Path

import aiohttp
import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import program
from tests.harness import PASSWORD, PATIENCE, Server, wait_until

DOCKER = Path(__file__).parent.parent / "docker"


def http(server, scheme="http", **options):
    return httpx.Client(
        base_url=f"{scheme}://127.0.0.1:{server.ports['http']}", trust_env=False, timeout=PATIENCE, **options
    )


def console(server, token, sql, **headers):
    """Return the events of one run."""

    async def talk():
        url = f"http://127.0.0.1:{server.ports['http']}/console/run"
        async with aiohttp.ClientSession() as session, session.ws_connect(url, headers=headers) as run:
            await run.send_json({"token": token, "sql": sql})
            return [message.json() async for message in run]

    return asyncio.run(talk())


def test_metrics_pass_promtool_and_hold_any_name(shared_server, sql, schema):
    name = f'{schema}.a"b\\\n'
    sql.execute(f'CREATE STREAM {schema}."a""b\\\n" (ts timestamp CQTIME)')
    for cursor in ("one", "two"):
        sql.execute(f'DECLARE {cursor} CURSOR FOR SELECT * FROM {schema}."a""b\\\n"')
    sql.execute(f"""INSERT INTO {schema}."a""b\\\n" VALUES ('1970-01-02'), ('1970-01-01')""")
    text = http(shared_server).get("/metrics").text
    found = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    own = {each.name.removeprefix("tailrace_stream_"): each.value for each in found if each.labels == {"stream": name}}
    assert (own["accepted_rows_total"], own["late_rows_total"], own["clock_timestamp_seconds"]) == (1, 1, 86_400)
    assert [s.value for s in found if s.name == "tailrace_query_rows_total" and s.labels["query"] == "two"] == [1]
    assert {each.labels.get("process") for each in found} == {None, "server", "runtime", "ingress", "egress"}
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_origins_and_host_names_are_refused(shared_server, headers, status):
    with http(shared_server, headers=headers) as client:
        answers = [*map(client.get, ("/", "/metrics", "/healthz")), client.post("/console/login", json={})]
    assert {each.status_code for each in answers} == {status}


def test_bad_requests_get_an_answer(shared_server):
    with http(shared_server) as client, shared_server.dial("http") as raw:
        token = client.post("/console/login", json={}).json()["token"]
        assert {client.post("/console/login", content=b).status_code for b in ("[]", '{"user": 1}', b"\xff")} == {400}
        assert client.get("/vendor/..%2f..%2fsite.py").status_code == 404
        raw.sendall(b"trades\n1,2\n\n")
        assert b" 400 " in raw.recv(100)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        console(shared_server, token, "SELECT 1", Origin="http://other.example")
    for sql, state in ((None, "08P01"), ("COPY tcq_streams TO STDOUT", "0A000"), ("BEGIN; SELECT 1", "25001")):
        assert console(shared_server, token, sql)[-1]["error"]["state"] == state


def test_the_console_and_the_metrics_take_the_sql_ports_users(secure_server):
    role, trust = f"role_{uuid.uuid4().hex}", ssl.create_default_context(cafile=secure_server.authority)
    with secure_server.connect() as sql, http(secure_server, "https", verify=trust) as client:
        sql.execute(f"CREATE USER {role} PASSWORD 'own'")
        tries = (None, ("any", "wrong"), (role, PASSWORD), (role, "own"), ("any", PASSWORD))
        assert [client.get("/metrics", auth=each).status_code for each in tries] == [401, 401, 401, 403, 200]
        assert (client.get("/healthz").status_code, client.post("/console/login", json={}).status_code) == (200, 401)
        kept, left = (
            client.post("/console/login", json={"user": role, "password": "own"}).json()["token"] for _ in "12"
        )
        events = console(secure_server, kept, "SELECT current_user; SELECT * FROM tcq_streams")
        assert (events[1]["rows"], events[-1]["error"]["state"]) == ([[role]], "42501")
        client.post("/console/logout", json={"token": left})
        assert console(secure_server, left, "SELECT 1")[0]["error"]["state"] == "28000"
        sql.execute(f"ALTER ROLE {role} PASSWORD 'another'")
        assert console(secure_server, kept, "SELECT 1")[0]["error"]["state"] == "28000"


def test_health_follows_the_processes_and_logs_name_them(tmp_path):
    with Server(tmp_path, "--log-format", "json", "--authentication-timeout", "1") as server, http(server) as client:
        with server.dial("http") as silent, server.dial("http") as slow:
            slow.sendall(b"GET / HT")
            assert client.get("/healthz").status_code == 200
            server.children["runtime"].kill()
            for status in (503, 200):
                wait_until(lambda status=status: client.get("/healthz").status_code == status)
            assert silent.recv(1) == slow.recv(1) == b""
        server.stop()
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert ("server", "ERROR") in [(each["process"], each["level"]) for each in lines if "signal 9" in each["message"]]
    assert len({each["pid"] for each in lines if each["process"] == "runtime"}) == 2


def test_a_connection_that_has_not_spoken_is_closed_at_a_stop(server):
    with server.dial("http") as early, http(server) as client:
        assert client.get("/healthz").status_code == 200
        runtime = server.children["runtime"]
        # The stop then waits for the runtime, with the HTTP port already closed.
        runtime.suspend()
        try:
            server.process.terminate()
            early.settimeout(PATIENCE / 4)
            assert early.recv(1) == b""
        finally:
            runtime.resume()
    assert server.process.wait(PATIENCE) == 0 and "Traceback" not in server.log.read_text()


@pytest.mark.cold_start
def test_at_the_memory_limit_what_has_grown_ends_and_the_rest_goes_on(tmp_path):
    def fill(stream, rows=20_000, mark=""):
        """Through the ingress port, since an INSERT would be the first to give way."""
        return server.send(f"{stream}\n" + "".join(f"{'x' * 2000}{n}{mark},2026-01-05\n" for n in range(rows)))[-1]

    with Server(tmp_path, "--memory-limit", "512MB", "--state-memory", "1GB") as server, server.connect() as sql:
        sql.execute("CREATE STREAM s (v text, ts timestamp CQTIME)")
        sql.execute("CREATE STREAM slack (v text, ts timestamp CQTIME SLACK '1 day')")
        sql.execute("CREATE ACTIVE TABLE large APPEND AS SELECT count(DISTINCT v) FROM s [RANGE 1 DAY SLIDE 1 DAY]")
        sql.execute("CREATE MATERIALIZED VIEW small AS SELECT count(*) FROM s")
        sent = 0
        while not (stopped := sql.execute("SELECT query, sqlstate FROM tcq_errors").fetchall()) and sent < 400_000:
            assert fill("s").startswith("OK")
            sent += 20_000
        assert stopped == [("large", "53200")]
        assert fill("s").startswith("OK")
        assert sql.execute("SELECT * FROM small").fetchall() == [(sent + 20_000,)]
        for least in range(30):
            shared = f"SELECT v FROM s [RANGE 1 DAY SLIDE 1 DAY] GROUP BY v HAVING count(*) > {least}"
            sql.execute(f"DECLARE sharer{least} CURSOR FOR {shared}")
        fill("s", 10_000)
        assert any("wait out its slack" in fill("slack", 5000) for _ in range(80))
        assert sql.execute("SELECT count(*) FROM tcq_queries").fetchone() == (31,)
        assert 'recent_errors{query="large",sqlstate="53200"} 1' in http(server).get("/metrics").text
        sql.execute("ADVANCE STREAM slack TO '2026-01-05'")
        assert sql.execute("INSERT INTO slack VALUES ('y', '2026-01-06')").rowcount == 1
        sql.execute("CLOSE ALL; DROP STREAM slack; CREATE MATERIALIZED VIEW hoard AS SELECT count(DISTINCT v) FROM s")
        for number in range(20):
            fill("s", mark=f".{number}")
            if stopped := sql.execute("SELECT query, sqlstate FROM tcq_errors OFFSET 1").fetchall():
                break
        assert stopped == [("hoard", "53200")]
        assert 'query_state_bytes{id="' in (metrics := http(server).get("/metrics").text) and 'query="small"' in metrics


class Container(Server):
    """The entry script, with the environment that compose.yaml gives it, but on loopback."""

    def launch(self):
        service = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["tailrace"]
        own = {"PASSWORD": PASSWORD, "INIT": DOCKER / "demo.sql", "HOST": "127.0.0.1", "DATA": self.data}
        self.environment = os.environ | service["environment"] | {f"TAILRACE_{n}": str(v) for n, v in own.items()}
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        ports = [word for name in ("port", "ingress-port", "egress-port", "http-port") for word in (f"--{name}", "0")]
        with self.log.open("ab") as log:
            self.process = self.enter(*ports, stdout=subprocess.PIPE, stderr=log)

    def enter(self, *arguments, **options):
        return subprocess.Popen([DOCKER / "entrypoint.sh", *arguments], env=self.environment, **options)


def test_the_entry_script_serves_the_demo_and_the_dashboards_queries_have_answers(tmp_path):
    panels = json.loads((DOCKER / "grafana/tailrace.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel["targets"]]
    [query] = [each["rawSql"] for each in targets if "rawSql" in each]
    query = query.replace("$__timeFilter(t)", "t BETWEEN '2020-01-01T00:00:00Z' AND '2999-01-01T00:00:00.5Z'")
    [job] = yaml.safe_load((DOCKER / "prometheus.yaml").read_text())["scrape_configs"]
    with Container(tmp_path) as server:
        names = {"sql": "PORT", "ingress": "INGRESS_PORT", "http": "HTTP_PORT"}
        server.environment |= {f"TAILRACE_{name}": str(server.ports[port]) for port, name in names.items()}
        assert server.enter("health").wait(PATIENCE) == 0
        with server.enter("feed", process_group=0) as feed, server.connect() as sql:
            try:
                rows = wait_until(lambda: sql.execute(query).fetchall())
            finally:
                os.killpg(feed.pid, signal.SIGTERM)
        assert {row[1] for row in rows} >= {"ACME", "HALO"}
        scrape = http(server, headers={"Host": job["static_configs"][0]["targets"][0]})
        text = scrape.get("/metrics", auth=(job["basic_auth"]["username"], PASSWORD)).text
        assert all(
            f"\n{name}{{" in text for each in targets for name in re.findall(r"tailrace_\w+", each.get("expr", ""))
        )
        server.stop()
        assert server.enter("health", stderr=subprocess.DEVNULL).wait(PATIENCE) == 1
