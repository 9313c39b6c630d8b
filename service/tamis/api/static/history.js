// The last minute of a number, as the page has seen it.

import { drawn } from "./dom.js";

const POINTS = 60;
const SMOOTHING = 3; // counters move by whole commits, so a rate spans a few readings

export class History {
  points = [];
  #readings = [];

  get last() {
    return this.points.at(-1) ?? 0;
  }

  level(value) {
    this.points = [...this.points, value].slice(-POINTS);
  }

  /** Follows a counter's rate. One that went down belongs to a restarted process. */
  count(total, seconds) {
    if (total < this.#readings.at(-1)?.total) this.#readings = [];
    const [oldest] = this.#readings;
    if (oldest) this.level((total - oldest.total) / (seconds - oldest.seconds));
    this.#readings = [...this.#readings, { total, seconds }].slice(-SMOOTHING);
  }
}

/** `lines` maps a class to a history. They share one scale, from zero. */
export function sparkline(lines) {
  const top = Math.max(0, ...Object.values(lines).flatMap((each) => each.points));
  const shapes = Object.entries(lines).flatMap(([name, { points }], order) => {
    if (points.length < 2 || (order > 0 && !points.some(Boolean))) return [];
    const span = Math.max(points.length - 1, 10);
    const at = points.map((value, i) => [100 - (100 * (points.length - 1 - i)) / span, 23 - (21 * value) / (top || 1)]);
    const line = drawn("polyline", { class: name, points: at.join(" ") });
    return order > 0 ? [line] : [drawn("polygon", { class: name, points: `${at[0][0]},24 ${at.join(" ")} 100,24` }), line];
  });
  const attributes = { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" };
  return drawn("svg", { class: top ? "spark" : "spark flat", ...attributes }, ...shapes);
}
