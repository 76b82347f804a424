// One topic, with each partition's ledgers drawn across the tiers.

import { get, search } from "../api.js";
import { el } from "../dom.js";
import { bytes, count, plural, time } from "../format.js";
import { link, literal, stats } from "../parts/basics.js";
import { openDialog } from "../parts/change.js";
import { live, reloadButton } from "../parts/live.js";
import { table } from "../parts/table.js";
import { segmentsOf, tierDrawing, tierLegend, tierNames } from "../parts/tiers.js";
import { namespaceFrame, pathOf } from "./namespace.js";

/** @param {API.Partition} partition */
const sizeOf = (partition) => partition.segments.reduce((sum, segment) => sum + segment.bytes, 0);

/** @param {View} view */
export function topicPage(view) {
  const topic = view.params.topic ?? "";
  /** @param {API.Partition} p */
  const records = (p) => `#${pathOf(view)}/records${search({ topic, partition: String(p.partition) })}`;
  /** @type {(rows: API.Partition[]) => HTMLElement} */
  const partitions = table({
    title: "Partitions",
    empty: "None.",
    text: (p) => String(p.partition),
    note: tierLegend(),
    columns: [
      { name: "Partition", cell: (p) => count(p.partition) },
      { name: "Broker", kind: "minor", cell: (p) => String(p.broker) },
      { name: "Ledgers, oldest first", kind: "wide", cell: tierDrawing },
      {
        name: "Offsets",
        kind: "number",
        cell: (p) => (p.end_offset > p.start_offset ? link(records(p), offsets(p.start_offset, p.end_offset)) : "empty"),
      },
      { name: "Size", kind: "number", sort: sizeOf, cell: (p) => bytes(sizeOf(p)) },
      { name: "Segments", kind: "number", sort: (p) => p.segments.length, cell: segmentsButton },
    ],
  });
  /** @type {(rows: [string, string][]) => HTMLElement} */
  const configs = table({
    title: "Configs of this topic",
    empty: "It has none of its own, and takes the namespace’s policies.",
    columns: [
      { name: "Config", cell: ([key]) => literal(key) },
      { name: "Value", kind: "wide", cell: ([, value]) => literal(value) },
    ],
  });
  const content = live(view, {
    load: () => get(view, `${pathOf(view)}/topics/${topic}`),
    draw: (/** @type {API.Topic} */ t) => [
      stats(
        ["Topic", literal(t.name)],
        ["Partitions", count(t.partition_count)],
        ["Hot, on bookies", bytes(t.hot_bytes)],
        ["Cold, in the store", bytes(t.cold_bytes)],
      ),
      partitions(t.partitions ?? []),
      configs(Object.entries(t.configs ?? {})),
    ],
  });
  return namespaceFrame(view, { tab: "Topics", actions: [reloadButton()] }, content);
}

/** @param {number} first @param {number} end */
const offsets = (first, end) => `${count(first)}–${count(end - 1)}`;

/** @param {API.Partition} partition */
function segmentsButton(partition) {
  const segments = segmentsOf(partition);
  function click() {
    /** @type {(rows: API.Segment[]) => HTMLElement} */
    const list = table({
      title: plural(segments.length, "segment"),
      empty: "The partition is empty.",
      columns: [
        { name: "Offsets", cell: (s) => offsets(s.base_offset, s.end_offset) },
        { name: "Tier", cell: (s) => tierNames[s.tier] },
        { name: "Size", kind: "number", cell: (s) => bytes(s.bytes) },
        { name: "Latest record, UTC", cell: (s) => time(s.max_time_ms) },
        {
          name: "Where",
          cell: (s) => [s.ledger && `ledger ${s.ledger}`, s.store && `store ${s.store}`].filter(Boolean).join(", ") || "bookies",
        },
      ],
    });
    const close = el("button", { autofocus: true, click: () => dialog.close() }, "Close");
    const dialog = openDialog(
      `Partition ${partition.partition}`,
      el("div", { class: "stack" }, list(segments), el("div", { class: "actions" }, close)),
    );
    dialog.classList.add("broad");
  }
  return el("button", { click, "aria-label": `List the segments of partition ${partition.partition}` }, `List ${count(segments.length)}`);
}
