// Numbers for people, and rates from running totals.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const KEPT_SAMPLES = 60;
const SMOOTHED_SAMPLES = 5;

export const whole = (value) => WHOLE.format(value);
export const short = (value) => (value === null ? "–" : SHORT.format(Math.round(value * 10) / 10));
export const counted = (count, one, many = `${one}s`) => `${whole(count)} ${Number(count) === 1 ? one : many}`;
export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${Number(seconds).toFixed(1)} s`);
export const instant = (text) => text?.replace(/(\.\d{3})\d+/, "$1") ?? "–";

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${whole(size / 1024 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

export class Rates {
  #samples = new Map();

  /** Take the totals by key, and forget all other keys. */
  note(totals) {
    const time = performance.now() / 1000;
    this.#samples = new Map(totals.map(([key, text]) => {
      const total = Number(text);
      const before = this.#samples.get(key) ?? [];
      const goesOn = before.length && before.at(-1).total <= total;
      return [key, [...(goesOn ? before.slice(-KEPT_SAMPLES) : []), { time, total }]];
    }));
  }

  /** Null until there are two samples. */
  now(key) {
    return between(this.#samples.get(key).slice(-SMOOTHED_SAMPLES - 1));
  }

  past(key) {
    const samples = this.#samples.get(key);
    return samples.slice(1).map((_, index) => between(samples.slice(index, index + 2)));
  }
}

function between(samples) {
  const [first, last] = [samples[0], samples.at(-1)];
  return first === last ? null : (last.total - first.total) / (last.time - first.time);
}
