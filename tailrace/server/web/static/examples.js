// Queries to start from: some for each of the server's streams, and some that work on any server.

import { identifier, read } from "./server.js";

const MOST_STREAMS = 8;
const COLUMNS = `SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns
  WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY table_schema, table_name, ordinal_position`;
const FIRST_STREAM = `-- The server stamps each row as it comes. Run this, and then pick an example for readings.
CREATE STREAM IF NOT EXISTS readings (sensor text, heat float, at timestamp CQTIME SYSTEM);
INSERT INTO readings VALUES ('boiler', 71.5), ('cellar', 12.25);`;
const OF_THE_SERVER = {
  "Make a first stream": FIRST_STREAM,
  "Watch the server's queues": "SELECT name, used_bytes, cqtime\nFROM tcq_queues < NOW >;",
  "Watch each stream's lag": "SELECT name, lag_seconds, cqtime\nFROM tcq_streams < NOW >;",
  "Why rows were refused": "SELECT stream, reason, count(*), min(detail) AS example\nFROM tcq_rejected\nGROUP BY stream, reason;",
};

function ofStream(columns) {
  const { table_schema: schema, table_name: table } = columns[0];
  const stream = [...(schema === "public" ? [] : [schema]), table].map(identifier).join(".");
  const first = (pattern) => columns.filter((each) => pattern.test(each.data_type)).map((each) => identifier(each.column_name))[0];
  const [key, value] = [first(/^(text|character)/), first(/^(double|real|numeric)/) ?? first(/^(smallint|integer|bigint)$/)];
  const window = `FROM ${stream} < VISIBLE '5 seconds' ADVANCE '1 second' >`;
  const grouped = (listed) => `SELECT ${key ? `${key}, ` : ""}${listed}, window_end()\n${window}${key ? `\nGROUP BY ${key}\nORDER BY ${key}` : ""};`;
  return {
    ...(value && { [`Moving average of ${value}`]: grouped(`avg(${value})`) }),
    "Rows in a sliding window": grouped("count(*)"),
    "Rows as they come": `SELECT *\nFROM ${stream} < NOW >;`,
  };
}

/** Return pairs of a heading, and queries by their titles. */
export async function examples() {
  const [streams, columns] = await read("SELECT name FROM tcq_streams ORDER BY name", COLUMNS).catch(() => [[], []]);
  const nameOf = (column) => (column.table_schema === "public" ? "" : `${column.table_schema}.`) + column.table_name;
  const groups = streams.slice(0, MOST_STREAMS).map(({ name }) => [name, columns.filter((each) => nameOf(each) === name)]);
  return [...groups.filter(([, own]) => own.length).map(([name, own]) => [name, ofStream(own)]), ["This server", OF_THE_SERVER]];
}
