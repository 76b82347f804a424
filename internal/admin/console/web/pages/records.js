// The record browser. What it shows is in the address, so a page can be passed to a colleague.

import { get, messageOf, search } from "../api.js";
import { el, replace } from "../dom.js";
import { count } from "../format.js";
import { field, notice } from "../parts/basics.js";
import { recordLine } from "../parts/record.js";
import { step } from "../parts/table.js";
import { administers } from "../rights.js";
import { namespaceFrame, pathOf } from "./namespace.js";

const pageRecords = 50;
const maxSuggestions = 1000;
const topicName = "(?!\\.\\.?$)[\\w.\\-]+";

/** @typedef {Record<string, string>} Query */

/** @param {View} view */
export function recordsPage(view) {
  const results = el("div", { class: "stack" }, notice("plain", "Choose a topic. Reading here joins no group, and commits nothing."));
  let latest = 0;

  /** @param {Query} query */
  async function read({ topic = "", ...wanted }) {
    const turn = ++latest;
    results.ariaBusy = "true";
    const path = `${pathOf(view)}/topics/${encodeURIComponent(topic)}/records`;
    const content = await get(view, path, { ...wanted, limit: String(pageRecords) }).then(
      (page) => listing(page, (place) => go({ ...wanted, offset: "", time: "", before: "", ...place, topic })),
      (error) => el("div", { role: "alert" }, notice("bad", messageOf(error))),
    );
    if (turn === latest) {
      replace(results, content);
      results.ariaBusy = "false";
    }
  }

  /** @param {Query} query */
  function go(query) {
    history.pushState(null, "", `#${pathOf(view)}/records${search(query)}`);
    read(query);
  }

  const asked = Object.fromEntries(view.query);
  if (new RegExp(`^${topicName}$`).test(asked.topic ?? "")) {
    read(asked);
  }
  return namespaceFrame(view, { tab: "Records" }, seekForm(view, asked, go), results);
}

/** @param {View} view @param {Query} asked @param {(query: Query) => void} go */
function seekForm(view, asked, go) {
  const topic = el("input", {
    name: "topic",
    value: asked.topic,
    required: true,
    pattern: topicName,
    list: "topics",
    autocomplete: "off",
    spellcheck: "false",
  });
  const partition = el("input", { name: "partition", type: "number", min: 0, required: true, value: asked.partition ?? 0 });
  const places = { newest: "The newest", oldest: "The oldest", offset: "An offset", time: "A time", before: "Before an offset" };
  const from = el(
    "select",
    { name: "from", change: showInputs },
    ...Object.entries(places).map(([value, name]) => el("option", { value }, name)),
  );
  const offset = el("input", { name: "offset", type: "number", min: 0, required: true, value: asked.offset });
  const time = el("input", { name: "time", type: "datetime-local", step: 1, required: true, value: inUTC(asked.time) });
  const before = el("input", { name: "before", type: "number", min: 1, required: true, value: asked.before });
  const decode = el("input", { name: "decode", type: "checkbox", checked: !isTrue(asked.raw) });
  const uncommitted = el("input", { name: "uncommitted", type: "checkbox", checked: isTrue(asked.uncommitted) });
  const seek = el("div");
  const inputs = new Map([
    ["offset", field("Offset", offset)],
    ["time", field("Time, UTC", time)],
    ["before", field("Offset", before)],
  ]);

  function showInputs() {
    replace(seek, inputs.get(from.value));
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    go({
      topic: topic.value,
      partition: String(partition.valueAsNumber),
      offset: { oldest: "0", offset: String(offset.valueAsNumber) }[from.value] ?? "",
      time: from.value === "time" ? new Date(time.valueAsNumber).toISOString() : "",
      before: from.value === "before" ? String(before.valueAsNumber) : "",
      raw: decode.checked ? "" : "true",
      uncommitted: uncommitted.checked ? "true" : "",
    });
  }

  from.value = ["time", "offset", "before"].find((name) => asked[name]) ?? "newest";
  showInputs();
  const options = el(
    "div",
    { class: "options" },
    el("label", { class: "inline" }, decode, "Decode with schemas"),
    el("label", { class: "inline" }, uncommitted, "Include open and aborted transactions"),
  );
  const fields = [field("Topic", topic), field("Partition", partition), field("Begin at", from), seek];
  return el("form", { class: "card seek", submit }, ...fields, el("button", { class: "primary" }, "Read"), options, suggestions(view));
}

/** As the API reads it. @param {string} [text] */
const isTrue = (text = "") => /^(1|t|true)$/i.test(text);

/** For an input, which knows no zones. @param {string} [time] */
const inUTC = (time = "") => new Date(time).toJSON()?.slice(0, 19);

/** Only an admin may list topics. @param {View} view */
function suggestions(view) {
  const list = el("datalist", { id: "topics" });
  if (administers(view.who, view.params.name ?? "")) {
    get(view, `${pathOf(view)}/topics`, { sizes: "false" }).then(
      (/** @type {API.Topic[]} */ topics) =>
        list.append(...topics.slice(0, maxSuggestions).map(({ name }) => el("option", { value: name }))),
      () => {}, // A name can still be typed.
    );
  }
  return list;
}

/** @param {API.Page} page @param {(place: Query) => void} turnTo */
function listing({ records, start_offset, end_offset, from_offset, next_offset }, turnTo) {
  const held =
    end_offset > start_offset
      ? `The partition has offsets ${count(start_offset)} to ${count(end_offset - 1)}`
      : "The partition has nothing to read";
  const top = el(
    "div",
    { class: "top" },
    el("h2", {}, "Records"),
    el("span", { class: "muted", role: "status" }, held),
    step("Earlier", from_offset > start_offset, () => turnTo({ before: String(from_offset) })),
    step("Later", next_offset < end_offset, () => turnTo({ offset: String(next_offset) })),
  );
  const names = el(
    "div",
    { class: "names", "aria-hidden": "true" },
    ...["Offset", "Time, UTC", "Key", "Value"].map((name) => el("span", {}, name)),
  );
  const nothing =
    next_offset < end_offset ? "This stretch has no records to show. There are later ones." : "There are no records from here on.";
  const body =
    records.length > 0 ? el("div", { class: "records" }, names, ...records.map(recordLine)) : el("div", { class: "foot" }, nothing);
  return el("section", { class: "card listing" }, top, body);
}
