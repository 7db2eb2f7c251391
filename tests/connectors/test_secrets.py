"""No password, token or secret path of a connector reaches a view, the log or an error."""

import pytest
from psycopg import errors
from psycopg.sql import SQL, Literal

from tailrace.model.secrets import Secret
from tailrace.model.urls import Url
from tests.connectors.helpers import STREAM, ask
from tests.far_ends import TS
from tests.far_ends.common import free_port
from tests.harness import wait_until


@pytest.mark.parametrize(
    ("written", "shown", "password"),
    [
        ("postgresql://app:hu#sh@db/shop", "postgresql://db/shop", "hu#sh"),
        ("postgresql://app:12?hush@db:5432/shop", "postgresql://db:5432/shop", "12?hush"),
        ("postgresql://a#pp:hush@db/shop", "postgresql://db/shop", "hush"),
        ("postgresql://db/shop?password=hush", "postgresql://db/shop", None),
        ("postgresql://db?password=hu@sh", "postgresql://db", None),
        ("kafka://app:hu@sh%2F@a:1,b:2/topic", "kafka://a:1,b:2/topic", "hu@sh/"),
        ("mqtt://app:hu#sh@broker/site/#", "mqtt://broker/site/#", "hu#sh"),
        ("mqtt://app:12/hush@broker/site", "mqtt://...", None),
        ("https://hush@host/hush?hush=1", "https://host/...", None),
        ("https://app:12?hush=1@host/hook", "https://...", None),
        ("postgresql:/app:hush@db:1/shop", "postgresql://...", None),
        ("postgresql:///app:hush@db/shop", "postgresql://...", None),
        ("postgresql:host=db password=hush", "postgresql://...", None),
        ("postgresql://db:1/shop&password=hush", "postgresql://...", None),
        ("postgresql://app@db:1?password=p@hush", "postgresql://...", "1?password=p"),
        ("file:a#b?c.csv", "file:a#b?c.csv", None),
    ],
)
def test_what_is_shown_of_a_url(written, shown, password):
    url = Url.parse(Secret(written))
    assert (str(url), url.password and url.password.reveal()) == (shown, password)
    assert "hush" not in repr(url)


@pytest.mark.parametrize("kind", ["Webhook"])
def test_connectors_that_fail_show_no_secret(server, end):
    """The fixture looks through the log."""
    address = f"127.0.0.1:{free_port()}"
    failing = [
        (f"postgresql://app:hush#hush@{address}/db", "WITH (table = t)"),
        (f"postgresql://app:hush?hush@{address}/db", "WITH (table = t)"),
        (f"postgresql://{address}/db?password=hush%hush", "WITH (table = t)"),
        (f"postgresql://{address}/db?password=a&hush", "WITH (table = t)"),
        (f"mqtt://app:hush#hush@{address}/out", ""),
        (f"http://app:hush#hush@{address}/hush?token=hush", ""),
        (f"tcp://{address}", "WITH (first_line = 'COPY s FROM STDIN (PASSWORD ''hush'')')"),
    ]
    ask(server, STREAM)
    for number, (url, options) in enumerate(failing):
        ask(server, f"CREATE SINK failing{number} FROM s TO {Literal(url).as_string()} {options}")
    # A token that was read from a file has its newline.
    ask(server, SQL("CREATE SINK works FROM s TO {} WITH (authorization = {})").format(end.url, "Bearer hush\n"))
    ask(server, f"INSERT INTO s VALUES (1, '{TS}')")
    wait_until(lambda: ask(server, "SELECT count(last_error) FROM tcq_connectors") == [(str(len(failing)),)])
    wait_until(lambda: end.taken() == [1])
    assert "hush" not in str([ask(server, f"TABLE {name}") for name in ("tcq_connectors", "tcq_errors")])
    for statement in (
        f"CREATE SINK c FROM s TO 'postgresql://app:hush/hush@{address}/db' WITH (table = t)",
        "ALTER SINK works SET (authorization = 'Bearer\nhush')",
    ):
        with pytest.raises(errors.InvalidParameterValue) as raised:
            ask(server, statement)
        assert "hush" not in str(raised.value)
