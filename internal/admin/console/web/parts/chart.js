// A line chart of the recent past. The pointer or the arrow keys read it at a moment.

import { el, replace, svg } from "../dom.js";
import { clock } from "../format.js";

/** @typedef {{name: string, points: {ms: number, value: number}[]}} Series Oldest first. */

const leastSpanMs = 60_000;

/**
 * Points further apart than two samples are not joined, so a silence shows as a gap.
 * @param {{label: string, series: Series[], everyMs: number, startMs: number, endMs: number, top: number, format: (value: number) => string}} options
 */
export function chart({ label, series, everyMs, startMs: firstMs, endMs, top, format }) {
  const startMs = Math.min(endMs - leastSpanMs, firstMs);
  /** @param {number} ms */
  const x = (ms) => (100 * (ms - startMs)) / (endMs - startMs);
  const lines = series.flatMap(({ points }, i) => {
    const steps = points.map(({ ms, value }, j) => {
      const at = `${x(ms).toFixed(2)} ${(100 - (100 * Math.min(value, top)) / top).toFixed(2)}`;
      return ms - (points[j - 1]?.ms ?? 0) > 2.5 * everyMs ? `M${at}h0` : `L${at}`;
    });
    const alone = steps.filter((step, j) => step.startsWith("M") && !steps[j + 1]?.startsWith("L"));
    return [svg("path", { class: `line series-${i}`, d: steps.join("") }), svg("path", { class: `dots series-${i}`, d: alone.join("") })];
  });
  const cursor = svg("path", { class: "cursor" });
  const grid = svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" });
  const drawing = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, grid, ...lines, cursor);
  const plot = el(
    "div",
    { class: "plot", tabindex: 0, role: "img", "aria-label": `${label}. The arrow keys read earlier values.` },
    drawing,
  );
  const legend = el("ul", { class: "legend" });
  const moment = el("span");
  let readAt = endMs;

  /** @param {number} ms */
  function read(ms) {
    readAt = Math.max(startMs, Math.min(ms, endMs));
    cursor.setAttribute("d", readAt < endMs ? `M${x(readAt)} 0V100` : "");
    plot.dataset.ms = readAt < endMs ? String(readAt) : "";
    moment.textContent = `${clock(readAt)} UTC`;
    const entries = series.map(({ name, points }, i) => {
      const point = points.findLast((p) => p.ms <= readAt && p.ms > readAt - 2.5 * everyMs);
      return el("li", { class: `series-${i}` }, `${name} `, el("b", {}, point ? format(point.value) : "–"));
    });
    replace(legend, ...entries);
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    read(startMs + ((clientX - box.left) / box.width) * (endMs - startMs));
  });
  plot.addEventListener("pointerleave", () => read(endMs));
  plot.addEventListener("keydown", ({ key }) => {
    const stepMs = Math.max(everyMs, (endMs - startMs) / 60);
    if (key === "ArrowLeft" || key === "ArrowRight") {
      read(readAt + (key === "ArrowLeft" ? -stepMs : stepMs));
    }
  });
  plot.addEventListener("blur", () => read(endMs));
  // Someone who is reading the chart that this one replaces keeps their place.
  const focused = document.activeElement;
  read(Number((focused?.ariaLabel === plot.ariaLabel && focused.getAttribute("data-ms")) || endMs));
  const scale = el("div", { class: "scale" }, el("span", {}, format(top)), el("span", {}, "0"));
  return el("div", { class: "chart" }, scale, plot, el("div", { class: "axis" }, el("span", {}, clock(startMs)), moment), legend);
}

/**
 * Returns a round top for a chart: the least of 1, 2 or 5 times a power of ten, in some unit, that holds every point.
 * @param {Series[]} series @param {number} least @param {(most: number) => number} [unitOf]
 */
export function roundTop(series, least, unitOf = () => 1) {
  const most = Math.max(least, ...series.flatMap(({ points }) => points.map((point) => point.value)));
  const magnitude = unitOf(most) * 10 ** Math.floor(Math.log10(most / unitOf(most)));
  return magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= most) ?? 10);
}
