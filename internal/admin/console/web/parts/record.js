// Shows one record: a line that opens into its key, value and headers.

import { el } from "../dom.js";
import { bytes, count, time } from "../format.js";
import { badge, literal } from "./basics.js";

const previewLength = 200;
const bytesPerLine = 16;
const maxIndent = 16;

/** @param {string} base64 */
const octets = (base64) => Array.from(atob(base64), (character) => character.charCodeAt(0));

/** @param {number[]} some */
const hex = (some) => some.map((octet) => octet.toString(16).padStart(2, "0")).join(" ");

/** @param {number[]} all */
function hexDump(all) {
  const lines = [];
  for (let at = 0; at < all.length; at += bytesPerLine) {
    const some = all.slice(at, at + bytesPerLine);
    const legible = some.map((octet) => (octet >= 32 && octet < 127 ? String.fromCharCode(octet) : ".")).join("");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(some).padEnd(3 * bytesPerLine)} ${legible}`);
  }
  return lines.join("\n");
}

/** Lays JSON out without parsing it, which would round its large numbers. @param {string} json */
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, maxIndent)))}`;
  return json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]/g, (token) => {
    depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
    if (token === "}" || token === "]") {
      return line() + token;
    }
    return token + (token === ":" ? " " : "") + (["{", "[", ","].includes(token) ? line() : "");
  });
}

/** @param {API.Datum | undefined} datum */
function preview(datum) {
  if (!datum?.data) {
    return el("i", { class: "muted" }, datum ? "empty" : "null");
  }
  const start = datum.data.slice(0, previewLength);
  return datum.encoding === "base64" ? el("span", { class: "literal binary" }, hex(octets(start))) : literal(start);
}

/** @param {string} name @param {API.Datum | undefined} datum */
function inFull(name, datum) {
  if (!datum) {
    return [el("h3", {}, name, el("span", { class: "detail" }, "null"))];
  }
  const facts = [
    bytes(datum.bytes),
    datum.encoding === "base64" && "binary",
    datum.encoding === "json" && `decoded with schema ${datum.schema_id}`,
    datum.decode_error && `not decoded with ${datum.schema_id ? `schema ${datum.schema_id}` : "its schema"}: ${datum.decode_error}`,
    datum.truncated && "only its beginning is shown",
  ];
  const text = datum.encoding === "base64" ? hexDump(octets(datum.data)) : datum.encoding === "json" ? indented(datum.data) : datum.data;
  const about = el("span", { class: "detail" }, facts.filter(Boolean).join(" · "));
  return [el("h3", {}, name, about), text && el("pre", { class: datum.encoding }, text)];
}

/** @param {API.Entry} record */
export function recordLine(record) {
  const { headers = [], header_count = 0 } = record;
  const line = el(
    "summary",
    {},
    el("span", { class: "offset" }, count(record.offset)),
    el("span", { class: "muted" }, time(record.time_ms)),
    el("span", {}, preview(record.key)),
    el("span", {}, record.transaction && badge("warn", record.transaction), preview(record.value)),
  );
  const details = el("details", {}, line);
  const open = () => {
    const parts = headers.flatMap(({ key, value }) =>
      inFull(`Header ${key.encoding === "base64" ? hex(octets(key.data)) : key.data}`, value),
    );
    const more = header_count > headers.length && el("p", { class: "detail" }, `And ${header_count - headers.length} more headers.`);
    details.append(el("div", { class: "parts" }, ...inFull("Key", record.key), ...inFull("Value", record.value), ...parts, more));
  };
  details.addEventListener("toggle", open, { once: true });
  return details;
}
