// The Workers view: how busy each worker is, and which partitions it has.

import { byId, element, empty, grid, update } from "./dom.js";
import { Rates, bytes, whole } from "./numbers.js";
import { read } from "./server.js";

const MOST_SHARES = 300;
const rates = new Rates();

const key = (row) => `${row.worker} ${row.pid}`;
const seconds = (value) => `${Number(value).toFixed(1)} s`;
const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);
/** A worker that is starting has no figures yet. */
const figure = (name, format) => (row) => (row[name] === null ? "–" : format(row[name]));
const COLUMNS = [
  ["Worker", "", (row) => element("b", {}, String(row.worker))],
  ["Node", "", figure("node", String)],
  ["Process", "", figure("pid", String)],
  ["Status", "", (row) => element("span", { class: row.state === "ready" ? "muted" : "warn" }, row.state)],
  ["Partitions", "right", figure("partitions", whole)],
  ["State", "right", figure("state_bytes", bytes)],
  ["Busy", "right", (row) => percent(rates.now(key(row)))],
  ["CPU", "right", figure("cpu_seconds", seconds)],
  ["Sent", "right", figure("sent_bytes", bytes)],
  ["Received", "right", figure("received_bytes", bytes)],
  ["Moves", "right", figure("moves", whole)],
];
const SHARE_COLUMNS = [
  ["Operator", "text", (share) => share.operator],
  ["Worker", "", (share) => String(share.worker)],
  ["Partitions", "prose", (share) => share.partitions.join(", ")],
  ["State", "right", (share) => bytes(share.state_bytes)],
  ["CPU", "right", (share) => seconds(share.cpu_seconds)],
];

export async function refresh() {
  const [workers] = await read("SELECT * FROM tcq_workers ORDER BY worker");
  rates.note(workers.map((row) => [key(row), row.cpu_seconds ?? 0]));
  const none = empty("No workers are running", "Queries run in the runtime itself. ALTER SYSTEM SET workers = 2 adds workers for new queries.");
  update(byId("workers"), workers.length ? grid(COLUMNS, workers) : none);
  const shares = workers.flatMap(({ worker, operators }) => JSON.parse(operators ?? "[]").map((share) => ({ ...share, worker })));
  shares.sort((one, other) => one.operator.localeCompare(other.operator));
  const more = element("p", { class: "muted top-line" }, `Showing only the first ${MOST_SHARES} of ${whole(shares.length)}. tcq_workers has all.`);
  byId("partitions").hidden = !shares.length;
  update(byId("partitions").lastElementChild, grid(SHARE_COLUMNS, shares.slice(0, MOST_SHARES)), ...(shares.length > MOST_SHARES ? [more] : []));
}
