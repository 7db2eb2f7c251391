// The story of test_drivers.py, through node-postgres. It connects by the PG* environment variables.
const assert = require("node:assert/strict");
const { Client } = require("pg");
const Cursor = require("pg-cursor");

async function main(schema) {
  const [writer, reader] = [new Client(), new Client()];
  await Promise.all([writer.connect(), reader.connect()]);
  const totals = `SELECT k, sum(v) AS total FROM ${schema}.s < VISIBLE '1 min' ADVANCE '1 min' > GROUP BY k`;
  await writer.query(`CREATE STREAM ${schema}.s (k text, v integer, ts timestamptz CQTIME) TYPE ARCHIVED`);
  await writer.query(`CREATE ACTIVE TABLE ${schema}.totals APPEND AS ${totals}`);
  await writer.query(`DECLARE c CURSOR FOR ${totals}`);
  for (const v of [1, 2, 3]) {
    const text = `INSERT INTO ${schema}.s VALUES ($1, $2, $3)`;
    await writer.query({ name: "feed", text, values: ["a", v, new Date("2026-01-05T09:00:00Z")] });
  }
  await writer.query(`ADVANCE STREAM ${schema}.s BY '1 minute'`);
  await assert.rejects(writer.query("SELECT 1 / $1", [0]), { code: "22012" });
  const expected = [{ k: "a", total: "6" }];
  assert.deepEqual((await writer.query("FETCH 1 FROM c")).rows, expected);
  assert.deepEqual((await writer.query(`SELECT * FROM ${schema}.totals WHERE k = ANY($1)`, [["a"]])).rows, expected);

  const cursor = reader.query(new Cursor(`SELECT v FROM ${schema}.s < NOW START AT '2026-01-05 09:00:00' >`));
  assert.deepEqual(await cursor.read(2), [{ v: 1 }, { v: 2 }]);
  await writer.query(`INSERT INTO ${schema}.s VALUES ('a', 4, '2026-01-05 09:02:00')`);
  assert.deepEqual(await cursor.read(2), [{ v: 3 }, { v: 4 }]);
  await cursor.close();
  assert.deepEqual((await reader.query("SELECT $1::jsonb AS j", [{ a: [1] }])).rows, [{ j: { a: [1] } }]);
  await Promise.all([writer.end(), reader.end()]);
  console.log("done");
}

main(process.argv[2]).catch((error) => {
  console.error(error);
  process.exit(1);
});
