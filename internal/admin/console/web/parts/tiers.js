// Draws a partition's ledgers in two lanes: on the bookies above, in the object store below.

import { el, svg } from "../dom.js";
import { bytes, count, plural } from "../format.js";

/** Beyond so many segments, neighbours in one tier are drawn as one. */
const maxDrawn = 150;

/** @type {Record<string, string>} */
export const tierNames = { open: "open", hot: "hot", both: "hot and cold", cold: "cold", kept: "kept past retention" };

/** @type {Record<string, ("open" | "hot" | "cold" | "kept")[]>} */
const marksOf = { open: ["open"], hot: ["hot"], both: ["hot", "cold"], cold: ["cold"], kept: ["kept"] };

/** @param {API.Partition} partition */
export const segmentsOf = (partition) => [...(partition.kept ?? []), ...partition.segments];

/** @param {API.Segment[]} segments */
function runsOf(segments) {
  /** @type {(API.Segment & {count: number})[]} */
  const runs = [];
  for (const segment of segments) {
    const last = runs.at(-1);
    if (last?.tier === segment.tier && segments.length > maxDrawn) {
      Object.assign(last, { end_offset: segment.end_offset, bytes: last.bytes + segment.bytes, count: last.count + 1 });
    } else {
      runs.push({ ...segment, count: 1 });
    }
  }
  return runs;
}

/** Widths are in proportion to offsets, but none is too thin to see. @param {API.Partition} partition */
export function tierDrawing(partition) {
  const segments = segmentsOf(partition);
  const runs = runsOf(segments);
  const span = runs.reduce((sum, run) => sum + run.end_offset - run.base_offset, 0) || 1;
  const least = Math.min(1, 50 / runs.length);
  let x = 0;
  const marks = runs.flatMap((run) => {
    const width = least + ((100 - least * runs.length) * (run.end_offset - run.base_offset)) / span;
    const place = { x: `${x}%`, width: `${width}%`, height: 14, rx: 3 };
    const about = `Offsets ${count(run.base_offset)} to ${count(run.end_offset - 1)}: ${bytes(run.bytes)} in ${plural(run.count, "segment")}, ${tierNames[run.tier]}`;
    x += width;
    return (marksOf[run.tier] ?? []).map((mark) =>
      svg("rect", { ...place, class: mark, y: mark === "cold" || mark === "kept" ? 16 : 0 }, svg("title", {}, about)),
    );
  });
  const summary = [...Map.groupBy(segments, ({ tier }) => tier)].map(([tier, some]) => `${some.length} ${tierNames[tier]}`).join(", ");
  const lanes = [0, 16].map((y) => svg("rect", { class: "lane", width: "100%", height: 14, y, rx: 3 }));
  const drawing = svg("svg", { height: 30, role: "img", "aria-label": `Segments: ${summary || "none"}` }, ...lanes, ...marks);
  return el(
    "div",
    { class: "tiers" },
    el("div", { class: "lanes", "aria-hidden": "true" }, el("span", {}, "hot"), el("span", {}, "cold")),
    drawing,
  );
}

export function tierLegend() {
  const entries = { open: "Open ledger", hot: "Sealed, on bookies", cold: "In the store", kept: "Kept past retention" };
  return el("ul", { class: "legend" }, ...Object.entries(entries).map(([mark, name]) => el("li", { class: `tier-${mark}` }, name)));
}
