// A time chart with one line for each key.

const MOST_TIMES = 600;
const HEIGHT = 340;
// A line gives its place to another key's once it has had no point for this many times.
const STALE_TIMES = 30;
const WHOLE_OR_SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 6, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
const TICK = new Intl.NumberFormat("en", { maximumSignificantDigits: 15 });

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const inUtc = (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC");

/** Take PostgreSQL's text. A time is drawn as it is written, in the session's zone. */
const secondsOf = (text) => Date.parse(`${/^[\d-]+ [\d:.]+(?=[+-]|$)/.exec(text ?? "")?.[0].replace(" ", "T")}Z`) / 1000;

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
  draw(rows, { time, value, key }, label, wantsLatest) {
    const points = new Map();
    let overlaps = false;
    for (const row of rows) {
      const name = key === "" ? label : (row[key] ?? "NULL");
      if (!points.has(row[time])) points.set(row[time], new Map());
      overlaps ||= points.get(row[time]).has(name);
      points.get(row[time]).set(name, row[value] !== null && Number.isFinite(Number(row[value])) ? Number(row[value]) : null);
    }
    const all = [...points].map(([text, values]) => [secondsOf(text), values]).filter(([at]) => Number.isFinite(at));
    all.sort(([a], [b]) => a - b);
    const kept = wantsLatest ? all.slice(-MOST_TIMES) : all.slice(0, MOST_TIMES);
    const lastSeen = new Map(kept.flatMap(([, values], index) => [...values.keys()].map((name) => [name, index])));
    this.#chooseKeys(lastSeen);
    this.#plot.setData([kept.map(([at]) => at), ...this.#keys.map((name) => kept.map(([, values]) => values.get(name)))]);
    const omitsKeys = [...lastSeen.keys()].some((name) => !this.#keys.includes(name));
    return { overlaps, omitsKeys, keys: this.#keys.length, omitsTimes: kept.length < points.size };
  }

  /** A key keeps its place, and so its colour, for as long as it has a line. */
  #chooseKeys(lastSeen) {
    const colours = colour("--series").split(" ");
    const keys = [...this.#keys];
    for (const [name, seen] of lastSeen) {
      const place = keys.length < colours.length ? keys.length : keys.findIndex((each) => !(lastSeen.get(each) > seen - STALE_TIMES));
      if (place >= 0 && !keys.includes(name)) keys[place] = name;
    }
    if (this.#plot && keys.every((name, index) => name === this.#keys[index])) return;
    this.reset();
    this.#keys = keys;
    this.#plot = this.#newPlot(keys.map((name, index) => line(name, colours[index])));
  }

  #newPlot(series) {
    const lines = { stroke: colour("--line"), width: 1 };
    const axis = { stroke: colour("--muted"), grid: lines, ticks: lines, font: "12px system-ui, sans-serif" };
    const written = (seconds) => new Date(seconds * 1000).toISOString();
    const clock = (plot, ticks, _, __, step) => ticks.map((each) =>
      written(each).slice(...(step >= 86_400 ? [0, 10] : step >= 3600 ? [5, 16] : [11, step < 1 ? 23 : 19])).replace("T", " "));
    const time = (plot, pointed) => {
      const shown = pointed ?? plot.data[0]?.at(-1);
      return shown === undefined ? "–" : written(shown).replace("T", " ").replace(/(\.000)?Z/, "");
    };
    const width = (plot, labels) => 28 + 7.5 * Math.max(3, ...(labels ?? []).map((each) => each.length));
    const range = (plot, first, last) => (first === last ? [first - 5, last + 5] : [first, last]);
    return new uPlot({
      ...this.#size,
      tzDate: inUtc,
      padding: [8, 32, 0, 0],
      cursor: { y: false, drag: { x: false } },
      scales: { x: { range } },
      series: [{ label: "Time", value: time }, ...series],
      axes: [{ ...axis, values: clock, space: 110, size: 34 }, { ...axis, values: (plot, ticks) => ticks.map(TICK.format), size: width }],
    }, [[], ...series.map(() => [])], this.#place);
  }
}

function line(label, stroke) {
  // Away from the pointer, the legend shows the values at the latest time.
  const value = (plot, pointed, series, index) => {
    const shown = index === null ? plot.data[series]?.at(-1) : pointed;
    return shown === null || shown === undefined ? "–" : WHOLE_OR_SHORT.format(shown);
  };
  // A point with no neighbour has no line to show it.
  const alone = (plot, series) => {
    const present = plot.data[series].flatMap((each, index) => (each === undefined ? [] : [[each, index]]));
    const isGap = (at) => (present[at]?.[0] ?? null) === null;
    return present.filter((_, at) => !isGap(at) && isGap(at - 1) && isGap(at + 1)).map(([, index]) => index);
  };
  return { label: label || "(empty)", stroke, width: 1.8, value, points: { show: false, filter: alone, size: 7, fill: stroke } };
}
