"""Passwords, TLS, roles, and what SQL cannot reach."""

import ssl
import subprocess

import psycopg
import pytest
from psycopg import errors
from psycopg.sql import SQL, Identifier, Literal

from tests.harness import PASSWORD, PATIENCE, serve_command, wait_until

ROW = "1,2026-01-05 09:00:00\n"


@pytest.fixture(scope="session")
def administrator(secure_server):
    with secure_server.connect() as connection:
        connection.execute(f"""
            CREATE SCHEMA guarded;
            CREATE STREAM guarded.open (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
            CREATE STREAM guarded.secret (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
            CREATE TABLE guarded.t (v integer);
            CREATE VIEW guarded.summary AS SELECT count(*) FROM guarded.t;
            CREATE USER reader PASSWORD '{PASSWORD}-r';
            CREATE USER feeder PASSWORD '{PASSWORD}-f';
            CREATE USER nobody;
            GRANT SELECT ON guarded.open, guarded.summary TO reader;
            GRANT INSERT ON guarded.open TO feeder""")
        yield connection


def first_answer(server, port, text):
    tls = ssl.create_default_context(cafile=server.authority)
    with tls.wrap_socket(server.dial(port), server_hostname="127.0.0.1") as link, link.makefile() as answer:
        link.sendall(text.encode())
        return answer.readline().strip()


@pytest.mark.parametrize(
    ("user", "password"), [("test", "wrong"), ("reader", PASSWORD), ("test", f"{PASSWORD}-r"), ("nobody", PASSWORD)]
)
def test_a_wrong_password_fails_alike_on_every_port(secure_server, administrator, user, password):
    failure, login = f'password authentication failed for user "{user}"', f"(USER '{user}', PASSWORD '{password}')\n"
    with pytest.raises(psycopg.OperationalError, match=failure):
        secure_server.connect(user=user, password=password)
    assert first_answer(secure_server, "ingress", f"COPY guarded.open FROM STDIN {login}") == f"ERROR {failure}"
    assert first_answer(secure_server, "egress", f"COPY guarded.open TO STDOUT {login}") == f"ERROR {failure}"


@pytest.mark.parametrize("port", ["ingress", "egress"])
def test_a_stranger_cannot_tell_which_streams_exist(secure_server, administrator, port):
    answers = {first_answer(secure_server, port, f"guarded.{name}\n") for name in ("open", "missing")}
    assert [answer.startswith("ERROR a password is needed") for answer in answers] == [True]


def test_roles_hold_on_the_csv_ports(secure_server, administrator):
    def answer(port, stream, user):
        way, rows = ("FROM STDIN", ROW + "\\.\n") if port == "ingress" else ("TO STDOUT", "")
        login = f"(USER '{user}', PASSWORD '{PASSWORD}-{user[0]}')"
        return first_answer(secure_server, port, f"COPY guarded.{stream} {way} {login}\n{rows}")

    assert answer("ingress", "open", "feeder").startswith("OK accepted=1 ")
    assert answer("egress", "open", "reader") == "v,ts"
    for refused in [("ingress", "secret", "feeder"), ("ingress", "open", "reader"), ("egress", "open", "feeder")]:
        assert answer(*refused).startswith("ERROR permission denied")


FORBIDDEN = [
    *("SELECT * FROM guarded.secret", "SELECT (SELECT max(v) FROM guarded.t)", "LISTEN guarded.secret", "BACKUP"),
    *("COPY guarded.t TO STDOUT", "DECLARE c CURSOR FOR TABLE guarded.secret", "SELECT * FROM tcq_rejected"),
    *("INSERT INTO guarded.secret VALUES (1, now())", "INSERT INTO guarded.open SELECT * FROM guarded.secret"),
    *("ADVANCE STREAM guarded.secret BY '1 day'", "DELETE FROM guarded.t", "TRUNCATE guarded.t"),
    *("DELETE FROM guarded.open", "ALTER STREAM guarded.open RESET CLOCK", "ALTER SYSTEM SET workers = 2"),
    *("DROP STREAM guarded.open CASCADE", "CREATE TABLE mine (a integer)", "CREATE USER other"),
    *("ALTER USER reader SUPERUSER", "ALTER USER nobody PASSWORD 'x'", "GRANT pg_read_all_data TO reader"),
]


@pytest.mark.parametrize("user", ["reader", "feeder"])
def test_a_role_can_do_only_what_it_was_granted(secure_server, administrator, user):
    reads, feeds = (
        ["SELECT count(*) FROM guarded.open", "TABLE guarded.summary"],
        ["ADVANCE STREAM guarded.open BY '0 s'"],
    )
    feeds.insert(0, "INSERT INTO guarded.open VALUES (1, '2026-01-05 09:00:00')")
    allowed, others = (reads, feeds) if user == "reader" else (feeds, reads)
    with secure_server.connect(user=user, password=f"{PASSWORD}-{user[0]}") as connection:
        for statement in allowed:
            connection.execute(statement)
        for statement in (*others, *FORBIDDEN):
            with pytest.raises(errors.InsufficientPrivilege):
                connection.execute(statement)
                pytest.fail(f"{statement} was allowed")


def test_revoking_and_dropping_reach_a_session_that_is_open(secure_server, administrator):
    administrator.execute(f"CREATE USER guest PASSWORD '{PASSWORD}-g' IN ROLE pg_read_all_data")
    with secure_server.connect(user="guest", password=f"{PASSWORD}-g") as guest:
        guest.execute("TABLE guarded.t", prepare=True)
        guest.execute("ALTER USER guest PASSWORD 'new'")
        with pytest.raises(errors.ActiveSqlTransaction), guest.transaction():
            guest.execute("ALTER USER guest PASSWORD 'held open'")
        administrator.execute("REVOKE pg_read_all_data FROM guest")
        with pytest.raises(errors.InsufficientPrivilege):
            guest.execute("TABLE guarded.t", prepare=True)
        administrator.execute("DROP USER guest")
        with pytest.raises(errors.InvalidAuthorizationSpecification):
            guest.execute("SELECT 1")


def test_a_query_of_a_view_outlasts_the_right_to_what_the_view_reads(sql, schema, shared_server):
    sql.execute(f"""
        CREATE STREAM {schema}.s (v integer, ts timestamp CQTIME);
        CREATE VIEW {schema}.shown AS SELECT v FROM {schema}.s < NOW >;
        CREATE USER viewer;
        GRANT SELECT ON {schema}.s, {schema}.shown TO viewer""")
    with shared_server.connect(user="viewer") as viewer:
        viewer.execute(f"DECLARE c CURSOR FOR TABLE {schema}.shown")
        sql.execute(f"REVOKE SELECT ON {schema}.s FROM viewer; INSERT INTO {schema}.s VALUES (1, '2026-01-05')")
        assert viewer.execute("FETCH ALL FROM c").fetchall() == [(1,)]
        sql.execute(f"REVOKE SELECT ON {schema}.shown FROM viewer")
        with pytest.raises(errors.InsufficientPrivilege):
            viewer.execute("FETCH ALL FROM c")
    sql.execute("DROP USER viewer")


def test_revoking_and_dropping_end_feeds_and_queries_that_are_running(sql, schema, shared_server):
    sql.execute(f"""
        CREATE STREAM {schema}.s (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
        CREATE VIEW {schema}.shown AS SELECT v FROM {schema}.s < NOW >;
        CREATE USER leaver;
        GRANT SELECT, INSERT ON {schema}.s, {schema}.shown TO leaver""")
    with (
        shared_server.connect(user="leaver") as leaver,
        shared_server.dial("ingress") as feed,
        shared_server.dial("egress") as reader,
    ):
        answers, results = feed.makefile(), reader.makefile()
        feed.sendall(f"COPY {schema}.s FROM STDIN (USER leaver)\n\\sync\n".encode())
        reader.sendall(f"COPY {schema}.s TO STDOUT (USER leaver, HEADER)\n".encode())
        assert (answers.readline()[:2], results.readline()) == ("OK", "v,ts\n")
        leaver.execute(f"DECLARE revoked CURSOR FOR SELECT v FROM {schema}.s < NOW >")
        sql.execute(f"REVOKE SELECT ON {schema}.s FROM leaver")
        leaver.execute(f"DECLARE granted CURSOR FOR TABLE {schema}.shown")
        sql.execute(f"REVOKE INSERT ON {schema}.s FROM leaver; INSERT INTO {schema}.s VALUES (1, '2026-01-05')")
        feed.sendall(ROW.encode())
        assert answers.read() == results.read() == 'ERROR permission denied: it was revoked from "leaver"\n'
        with pytest.raises(errors.InsufficientPrivilege):
            leaver.execute("FETCH ALL FROM revoked")
        assert leaver.execute("FETCH ALL FROM granted").fetchall() == [(1,)]
        sql.execute("DROP USER leaver")
        wait_until(lambda: not sql.execute("SELECT 1 FROM tcq_queries WHERE name = 'granted'").rowcount)
    assert sql.execute(f"SELECT count(*) FROM {schema}.s").fetchone() == (1,)


@pytest.mark.parametrize("columns", ["v integer, w integer", "v text, w text", "v text"])
@pytest.mark.parametrize("before", ["", "1,2\n", '1,"2\n', "1,"])
def test_a_repeated_first_line_shows_no_password(sql, schema, shared_server, columns, before):
    sql.execute(f"CREATE STREAM {schema}.s ({columns}, ts timestamp CQTIME SYSTEM) TYPE ARCHIVED")
    line = f"COPY {schema}.s FROM STDIN (USER 'test', PASSWORD '{PASSWORD}')\n"
    answer = shared_server.send(line + before + line)
    refused = sql.execute(f"SELECT detail, raw FROM tcq_rejected WHERE stream = '{schema}.s'").fetchall()
    assert refused[-1][1].endswith("PASSWORD ...")
    assert PASSWORD not in str([answer, refused, sql.execute(f"TABLE {schema}.s").fetchall()])


def test_no_password_is_shown_or_stored(secure_server, administrator):
    with pytest.raises(errors.SyntaxError) as raised:
        administrator.execute(f"CREATE USER typo PASWORD '{PASSWORD}'")
    assert PASSWORD not in raised.value.diag.message_primary
    views = administrator.execute("SELECT relname FROM pg_class WHERE relnamespace = 11").fetchall()
    for (name,) in [*views, ("tcq_errors",), ("tcq_rejected",)]:
        shown = str(administrator.execute(f"SELECT * FROM {name}").fetchall())
        assert PASSWORD not in shown and "SCRAM-SHA-256$" not in shown
    assert not any(PASSWORD.encode() in path.read_bytes() for path in secure_server.data.rglob("*") if path.is_file())


def test_roles_outlast_a_crash(server):
    with server.connect() as sql:
        sql.execute("CREATE TABLE t (a integer); CREATE USER kept PASSWORD 'a'; GRANT SELECT ON t TO kept")
    server.kill()
    server.start()
    with pytest.raises(psycopg.OperationalError, match="authentication failed"):
        server.connect(user="kept", password="b")
    with server.connect(user="kept", password="a") as sql:
        assert sql.execute("TABLE t").fetchall() == []


def test_listening_beyond_loopback_needs_a_password(tmp_path):
    command = serve_command(tmp_path / "data", "--host", "0.0.0.0")
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (finished.returncode, "needs a password" in finished.stderr) == (1, True)


def test_no_sql_reaches_a_file_an_extension_or_duckdb_itself(sql, tmp_path):
    (private := tmp_path / "private.csv").write_text("a\n1\n")
    for statement in [
        *(f"SELECT * FROM {name}('{private}')" for name in ("read_csv", "read_text", "read_blob", "glob", "sniff_csv")),
        *(f"SELECT * FROM '{private}'", f'SELECT * FROM "{private}"', f"SELECT read_text('{private}')"),
        *(f"COPY (SELECT 1) TO '{tmp_path}/out'", f"ATTACH '{tmp_path}/out'", f"EXPORT DATABASE '{tmp_path}/out'"),
        *("INSTALL httpfs", "LOAD 'httpfs'", "PRAGMA version", "CALL pragma_version()", "CHECKPOINT x"),
        *("SELECT * FROM query('SELECT 1')", "SELECT * FROM query_table('tcq_catalog')", "TABLE tcq_catalog"),
        *("SELECT * FROM duckdb_settings()", "SELECT * FROM main.duckdb_tables", "SELECT getenv('HOME')"),
        *("SET enable_external_access = true", "SELECT current_setting('temp_directory')"),
        *("SELECT 1 FROM LATERAL query('SELECT 1') AS q", "SELECT json_serialize_plan('SELECT 1')"),
    ]:
        with pytest.raises((psycopg.ProgrammingError, psycopg.NotSupportedError)):
            sql.execute(statement)
            pytest.fail(f"{statement} ran")
    assert [*tmp_path.iterdir()] == [private]


@pytest.mark.parametrize("text", ['x"); DROP TABLE t; --', "x'); SELECT ('", "$1 @x {0} %s \\", "a.b /* *"])
def test_names_and_values_stay_text(sql, schema, text):
    parts = {"c": Identifier(text), "v": Literal(text)} | {each: Identifier(schema, each + text) for each in "sa"}
    for statement in [
        "CREATE STREAM {s} ({c} text DEFAULT {v}, ts timestamp CQTIME) TYPE ARCHIVED",
        "CREATE ACTIVE TABLE {a} APPEND AS SELECT {c}, lpad({c} || {v}, 200, {v}) LIKE 'x' AS b, concat({v}) AS v "
        "FROM {s} < VISIBLE '1 s' ADVANCE '1 s' > WHERE {c} = ANY (ARRAY[{v}]) GROUP BY {c}",
        "LISTEN {s}",
        "INSERT INTO {s} (ts) VALUES ('2026-01-05 09:00:00'), ('2026-01-05 09:00:01')",
        "UNLISTEN *",
    ]:
        sql.execute(SQL(statement).format(**parts))
    cursor = sql.execute(SQL("TABLE {a}").format(**parts))
    assert (cursor.description[0].name, cursor.fetchall()) == (text, [(text, False, text)])
    listed = "SELECT column_name FROM information_schema.columns WHERE table_name = %s AND ordinal_position = 1"
    assert sql.execute(listed, ["s" + text]).fetchall() == [(text,)]
