// A query's rows as a table, or as a chart.

import { Chart } from "./chart.js";
import { byId, element, empty, grid } from "./dom.js";
import { counted, whole } from "./numbers.js";

const LIVE_TABLE_ROWS = 200;
const ONE_TIME_TABLE_ROWS = 1000;
const KEPT_ROWS = 20_000;
const isNumber = ({ type }) => /^(smallint|integer|bigint|real|double precision|numeric)(\(.*\))?$/.test(type);
const isTime = ({ type }) => /^timestamp(tz)?$/.test(type);

const chart = new Chart(byId("chart"));
let shown = null;
let isRunning = false;

/** Until a statement gives rows, there is only the state. */
export function start() {
  shown = null;
  isRunning = true;
  for (const id of ["no-result", "axes", "modes", "chart", "rows"]) byId(id).hidden = true;
  byId("result").hidden = false;
  byId("count").textContent = "";
  setState("Running");
}

export function begin(columns, isLive) {
  const where = (test) => columns.flatMap((column, index) => (test(column) ? [index] : []));
  const [times, values, others] = [where(isTime), where(isNumber), where((each) => !isTime(each) && !isNumber(each))];
  const canChart = times.length > 0 && values.length > 0;
  shown = { columns, isLive, rows: [], total: 0, hasGaps: false, time: times.at(-1), asChart: canChart && isLive };
  const options = (indexes) => indexes.map((index) => element("option", { value: index }, columns[index].name));
  byId("value").replaceChildren(...options(values));
  byId("key").replaceChildren(...options(others), element("option", { value: "" }, "(one line)"), ...options(values));
  byId("modes").hidden = !canChart;
  setState(isLive ? "Live" : "Running");
  chart.reset();
  draw();
}

export function add(rows, total) {
  shown.hasGaps ||= shown.total + rows.length < total;
  shown.rows = shown.rows.concat(rows).slice(-KEPT_ROWS);
  shown.total = total;
  draw();
}

export function end(state) {
  if (!isRunning) return;
  isRunning = false;
  setState(state);
  draw();
}

function setState(state) {
  byId("state").textContent = state;
  byId("state").classList.toggle("live", state === "Live");
}

function draw() {
  if (!shown) return;
  const { asChart, rows, total } = shown;
  byId("as-chart").ariaPressed = asChart;
  byId("as-table").ariaPressed = !asChart;
  byId("axes").hidden = !asChart;
  byId("chart").hidden = !asChart || !rows.length;
  byId("rows").hidden = !byId("chart").hidden;
  const remarks = byId("chart").hidden ? drawTable() : drawChart();
  byId("count").textContent = [counted(total, "row"), ...remarks.filter(Boolean)].join(" · ");
}

function drawTable() {
  const { columns, isLive, total } = shown;
  const place = byId("rows");
  const rows = isLive ? shown.rows.slice(-LIVE_TABLE_ROWS) : shown.rows.slice(0, ONE_TIME_TABLE_ROWS);
  const follows = isLive && place.scrollHeight - place.scrollTop - place.clientHeight < 40;
  const cell = (index) => (row) => row[index] ?? element("span", { class: "null" }, "NULL");
  const table = grid(columns.map((column, index) => [column.name, isNumber(column) ? "right" : "", cell(index)]), rows);
  const waiting = empty("Waiting for rows", "The Queries view says what this query is waiting for.");
  place.replaceChildren(rows.length || !(isLive && isRunning) ? table : waiting);
  if (follows) place.scrollTop = place.scrollHeight;
  return [rows.length < total && `showing only the ${isLive ? "latest" : "first"} ${whole(rows.length)}`];
}

function drawChart() {
  const { columns, rows, time, total, isLive, hasGaps } = shown;
  const value = byId("value").value;
  const drawn = chart.draw(rows, { time, value, key: byId("key").value }, columns[value].name, isLive);
  const isCut = hasGaps || rows.length < total || drawn.omitsTimes;
  return [
    isCut && `showing only the ${isLive ? "latest" : "first"} rows`,
    drawn.omitsKeys && `lines for only ${drawn.keys} of the keys`,
    drawn.overlaps && "the last value at each time",
  ];
}

for (const [id, asChart] of [["as-chart", true], ["as-table", false]]) {
  byId(id).addEventListener("click", () => {
    shown.asChart = asChart;
    draw();
  });
}
for (const [source, event] of [[byId("value"), "change"], [byId("key"), "change"], [window, "theme"]]) {
  source.addEventListener(event, () => {
    chart.reset();
    draw();
  });
}
