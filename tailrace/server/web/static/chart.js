// A time chart with one line for each key.

const MOST_TIMES = 600;
const HEIGHT = 340;
const VALUE = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const inUtc = (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC");

/** Take PostgreSQL's text. A time with no zone is drawn as it is written. */
function secondsOf(text) {
  const [, local, hours = "+00", minutes = ":00"] = /^(.*?\d:\d\d:[\d.]+)(?:([+-]\d\d)(:\d\d)?)?/.exec(text ?? "") ?? [];
  return Date.parse(`${local?.replace(" ", "T")}${hours}${minutes}`) / 1000;
}

export class Chart {
  #place;
  #plot = null;
  #keys = [];

  constructor(place) {
    this.#place = place;
    new ResizeObserver(() => place.clientWidth && this.#plot?.setSize(this.#size)).observe(place);
  }

  get #size() {
    return { width: Math.max(this.#place.clientWidth - 24, 200), height: HEIGHT };
  }

  reset() {
    this.#plot?.destroy();
    this.#plot = null;
    this.#keys = [];
  }

  /** `time`, `value` and `key` are the indexes of columns, and the key may be "". Return what had to be left out. */
  draw(rows, { time, value, key }, label) {
    const colours = colour("--series").split(" ");
    const points = new Map();
    const facts = { omitsKeys: false, overlaps: false };
    this.#plot ??= this.#newPlot();
    for (const row of rows) {
      const name = key === "" ? label : (row[key] ?? "NULL");
      if (!this.#keys.includes(name) && this.#keys.length < colours.length) this.#addLine(name, colours[this.#keys.length]);
      const line = this.#keys.indexOf(name);
      facts.omitsKeys ||= line < 0;
      if (line < 0) continue;
      if (!points.has(row[time])) points.set(row[time], []);
      const values = points.get(row[time]);
      facts.overlaps ||= line in values;
      values[line] = row[value] !== null && Number.isFinite(Number(row[value])) ? Number(row[value]) : null;
    }
    const all = [...points].map(([text, values]) => [secondsOf(text), values]).filter(([at]) => Number.isFinite(at));
    const latest = all.sort(([a], [b]) => a - b).slice(-MOST_TIMES);
    this.#plot.setData([latest.map(([at]) => at), ...this.#keys.map((_, line) => latest.map(([, values]) => values[line]))]);
    return { ...facts, keys: this.#keys.length, omitsTimes: latest.length < all.length };
  }

  #addLine(label, stroke) {
    // Away from the pointer, the legend shows each line's latest value.
    const value = (plot, pointed, line, index) => {
      const shown = index === null ? plot.data[line]?.findLast((each) => each !== undefined) : pointed;
      return shown === null || shown === undefined ? "–" : VALUE.format(shown);
    };
    const points = { show: (plot) => plot.data[0].length < 3, fill: stroke };
    this.#plot.addSeries({ label: label || "(empty)", stroke, width: 1.8, value, points });
    this.#plot.data.push([]);
    this.#keys.push(label);
  }

  #newPlot() {
    const lines = { stroke: colour("--line"), width: 1 };
    const axis = { stroke: colour("--muted"), grid: lines, ticks: lines, font: "12px system-ui, sans-serif" };
    const written = (seconds) => new Date(seconds * 1000).toISOString();
    const clock = (plot, ticks, _, __, step) => ticks.map((each) =>
      written(each).slice(...(step >= 86_400 ? [0, 10] : step >= 3600 ? [5, 16] : [11, step < 1 ? 23 : 19])).replace("T", " "));
    const time = (plot, pointed) => {
      const shown = pointed ?? plot.data[0]?.at(-1);
      return shown === undefined ? "–" : written(shown).replace("T", " ").replace(/(\.000)?Z/, "");
    };
    const range = (plot, first, last) => (first === last ? [first - 5, last + 5] : [first, last]);
    return new uPlot({
      ...this.#size,
      tzDate: inUtc,
      padding: [8, 32, 0, 0],
      cursor: { y: false, drag: { x: false } },
      scales: { x: { range } },
      series: [{ label: "Time", value: time }],
      axes: [{ ...axis, values: clock, space: 110, size: 34 }, { ...axis, size: 76 }],
    }, [[]], this.#place);
  }
}
