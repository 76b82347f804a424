// A namespace's topics.

import { get } from "../api.js";
import { el } from "../dom.js";
import { bytes, count } from "../format.js";
import { link, withDetail } from "../parts/basics.js";
import { live, reload, reloadButton } from "../parts/live.js";
import { table } from "../parts/table.js";
import { namespaceFrame, pathOf } from "./namespace.js";

/** Measuring wakes every partition, so beyond this many it waits to be asked. */
const maxMeasured = 2000;

/** @param {View} view */
export function topicsPage(view) {
  let measured = false;
  const measure = el("button", { hidden: true, click: measureAnyway }, "Measure sizes");

  function measureAnyway() {
    measured = true;
    measure.textContent = "Measuring…";
    reload();
  }

  /** @param {string} name @param {(topic: API.Topic) => number} figure @param {(value: number) => string} format
   * @returns {import("../parts/table.js").Column<API.Topic>} */
  const total = (name, figure, format) => ({
    name,
    kind: "number",
    sort: figure,
    cell: (t) => (measured && !t.error ? format(figure(t)) : "–"),
  });
  /** @type {(rows: API.Topic[]) => HTMLElement} */
  const list = table({
    title: "Topics",
    empty: "This namespace has no topics. Kafka’s clients and tools create them.",
    text: ({ name }) => name,
    sortBy: "Name",
    note: measure,
    columns: [
      {
        name: "Name",
        kind: "wide",
        sort: (t) => t.name,
        cell: (t) => withDetail(link(`#${pathOf(view)}/topics/${t.name}`, t.name), t.error),
      },
      { name: "Partitions", kind: "number", sort: (t) => t.partition_count, cell: (t) => count(t.partition_count) },
      total("Segments", (t) => t.segment_count, count),
      total("Hot", (t) => t.hot_bytes, bytes),
      total("Cold", (t) => t.cold_bytes, bytes),
    ],
  });

  async function load() {
    /** @type {API.Topic[]} */
    const named = await get(view, `${pathOf(view)}/topics`, { sizes: "false" });
    measured ||= named.reduce((sum, topic) => sum + topic.partition_count, 0) <= maxMeasured;
    /** @type {API.Topic[]} */
    const topics = measured ? await get(view, `${pathOf(view)}/topics`) : named;
    measure.hidden = measured;
    return { topics, measured };
  }

  return namespaceFrame(view, { tab: "Topics", actions: [reloadButton()] }, live(view, { load, draw: ({ topics }) => [list(topics)] }));
}
