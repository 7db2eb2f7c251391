// The Queries view: what runs, what each is waiting for, and the latest errors.

import { byId, element, empty, grid, update } from "./dom.js";
import { Rates, bytes, instant, short, whole } from "./numbers.js";
import { read } from "./server.js";

const MOST_QUERIES = 300;
const rates = new Rates();

const name = (row) => (row.name === row.query ? element("span", { class: "null" }, "unnamed") : element("b", {}, row.name));
const seconds = (value) => `${Number(value).toFixed(1)} s`;
const lag = (row) => element("span", { class: row.state === "live" ? "muted" : "warn" }, row.state === "behind" ? seconds(row.lag_seconds) : row.state);
const COLUMNS = [
  ["Name", "", name],
  ["Query", "text", (row) => row.query],
  ["Waiting for", "prose", (row) => row.waiting_for],
  ["Last tick", "", (row) => instant(row.last_tick)],
  ["Lag", "right", lag],
  ["CPU", "right", (row) => seconds(row.cpu_seconds)],
  ["Rows/s", "right", (row) => short(rates.now(row.id))],
  ["Rows out", "right", (row) => whole(row.rows_out)],
  ["Ticks revised", "right", (row) => whole(row.revised)],
  ["Missed", "right", (row) => element("span", { class: row.missed > 0 ? "warn" : "muted" }, whole(row.missed))],
  ["State", "right", (row) => bytes(row.state_bytes)],
];
const ERROR_COLUMNS = [
  ["Query", "text", (row) => row.query],
  ["Tick", "", (row) => instant(row.tick)],
  ["Code", "", (row) => row.sqlstate],
  ["Error", "prose", (row) => row.message],
];

export async function refresh() {
  const [queries, errors] = await read(
    `SELECT *, count(*) OVER () AS total FROM tcq_queries ORDER BY id LIMIT ${MOST_QUERIES}`,
    "SELECT row_number() OVER () AS n, * FROM tcq_errors ORDER BY n DESC LIMIT 20",
  );
  rates.note(queries.map((row) => [row.id, row.rows_out]));
  const none = empty("No queries are running", "Materialized views, derived streams, active tables and open cursors appear here.");
  const total = queries[0]?.total ?? 0;
  const more = element("p", { class: "muted top-line" }, `Showing only the first ${MOST_QUERIES} of ${whole(total)}. tcq_queries has all.`);
  update(byId("queries"), queries.length ? grid(COLUMNS, queries) : none, ...(total > queries.length ? [more] : []));
  byId("failures").hidden = !errors.length;
  update(byId("failures").lastElementChild, grid(ERROR_COLUMNS, errors));
}
