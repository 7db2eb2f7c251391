// The Streams view, and one stream's refused rows.

import { byId, element, empty, grid, shape, update } from "./dom.js";
import { Rates, duration, instant, short, whole } from "./numbers.js";
import { literal, read } from "./server.js";

const MOST_REFUSED = 100;
const rates = new Rates();
let chosen = null;

const flagged = (name) => (row) => element("span", { class: row[name] > 0 ? "warn" : "muted" }, whole(row[name]));
const COLUMNS = [
  ["Stream", "", (row) => element("button", { class: "link", "aria-expanded": row.name === chosen }, row.name)],
  ["Rows/s", "right", (row) => short(rates.now(row.name))],
  ["Lately", "", (row) => sparkline(rates.past(row.name))],
  ["Clock", "", (row) => instant(row.clock)],
  ["Lag", "right", (row) => element("span", row.lag_seconds >= 1 ? { class: "warn" } : {}, duration(row.lag_seconds))],
  ["Accepted", "right", (row) => whole(row.accepted)],
  ["Queued", "right", flagged("queued")],
  ["Behind", "right", (row) => whole(row.behind)],
  ["Ticks revised", "right", (row) => whole(row.revised)],
  ["Late", "right", flagged("late")],
  ["Rejected", "right", flagged("rejected")],
  ["Shed", "right", flagged("shed")],
];
const REFUSED_COLUMNS = [
  ["Line", "right", (row) => row.line ?? "–"],
  ["Reason", "", (row) => row.reason],
  ["Why", "prose", (row) => row.detail],
  ["Row", "text", (row) => row.raw],
];

function sparkline(values) {
  const highest = Math.max(1, ...values) * 1.15;
  const points = values.map((value, index) => `${(120 * index) / Math.max(values.length - 1, 1)},${19 - (18 * value) / highest}`);
  return shape("svg", { class: "spark", width: 120, height: 20, "aria-hidden": true }, shape("polyline", { points: points.join(" ") }));
}

export async function refresh() {
  const [streams] = await read("SELECT *, accepted + shed AS taken FROM tcq_streams ORDER BY name");
  rates.note(streams.map((row) => [row.name, row.taken]));
  if (!streams.some((row) => row.name === chosen)) chosen = null;
  const table = grid(COLUMNS, streams);
  streams.forEach((row, index) => table.tBodies[0].rows[index].classList.toggle("chosen", row.name === chosen));
  update(byId("streams"), streams.length ? table : empty("No streams yet", "CREATE STREAM makes one. The SQL view has an example."));
  await showRefused();
}

async function showRefused() {
  const [name, place] = [chosen, byId("refused")];
  if (name !== null) {
    const own = `SELECT row_number() OVER () AS n, * FROM tcq_rejected WHERE stream = ${literal(name)}`;
    const [rows] = await read(`${own} ORDER BY n DESC LIMIT ${MOST_REFUSED}`);
    if (name !== chosen) return;
    const none = empty("No refused rows are on record", "Malformed, late and future rows appear here, with the reason.");
    update(place.firstElementChild, new Text(`${rows.length < MOST_REFUSED ? "Refused" : `The latest ${MOST_REFUSED} refused`} rows of ${name}`));
    update(place.lastElementChild, rows.length ? grid(REFUSED_COLUMNS, rows) : none);
  }
  place.hidden = name === null;
}

byId("streams").addEventListener("click", ({ target }) => {
  const row = target.closest("tbody tr");
  if (!row) return;
  const name = row.querySelector("button").textContent;
  chosen = name === chosen ? null : name;
  for (const each of row.parentNode.rows) {
    each.classList.toggle("chosen", each === row && chosen !== null);
    each.querySelector("button").ariaExpanded = each === row && chosen !== null;
  }
  // The next refresh reports any trouble.
  showRefused().catch(() => {});
});
