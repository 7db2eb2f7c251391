import re
from pathlib import Path


def test_five_statements_lead_to_a_live_view(pair):
    page = (Path(__file__).parents[3] / "docs/replication.md").read_text()
    there, here = (block.splitlines() for block in re.findall(r"```sql\n(.*?)```", page, re.DOTALL))
    assert len(there + here) == 5
    pair.pg.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, customer text, total numeric)")
    pair.pg.execute("INSERT INTO orders (customer, total) VALUES ('a', 1.50)")
    for statement in there:
        pair.pg.execute(statement)
    for statement in here:
        pair.sql.execute(re.sub("postgresql://[^']*", pair.url, statement))
    pair.pg.execute("INSERT INTO orders (customer, total) VALUES ('a', 2), ('b', 3)")
    assert pair.agree("SELECT * FROM spent", "SELECT customer, sum(total) FROM orders GROUP BY 1")
    assert not pair.notices
