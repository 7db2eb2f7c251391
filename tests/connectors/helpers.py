from tests.harness import text_rows, wait_until

STREAM = "CREATE STREAM s (n integer, ts timestamp CQTIME) TYPE ARCHIVED"


def ask(server, statement):
    with server.connect() as sql:
        cursor = sql.execute(statement)
        return text_rows(cursor) if cursor.description else None


def archived(server):
    return [int(n) for (n,) in ask(server, "SELECT n FROM s")]


def wait_for_state(server, state):
    return wait_until(lambda: ask(server, f"SELECT * FROM tcq_connectors WHERE state = '{state}'"))
