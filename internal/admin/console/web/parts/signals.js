// Judges the four signals, and draws each with its recent past.

import { el } from "../dom.js";
import { bytes, duration, percent, plural } from "../format.js";
import { badge, toneOf } from "./basics.js";
import { chart, roundTop } from "./chart.js";
import { diskFull, fillOf, quotaOf, ratioOf } from "./usage.js";

/** @typedef {import("./chart.js").Series} Series */
/**
 * @typedef {object} Signal
 * @property {string} name
 * @property {Tone} tone
 * @property {string} figure
 * @property {string} detail
 * @property {string} [finding] What to tell the operator, where no other list does.
 * @property {Series[]} series
 * @property {number} top
 * @property {(value: number) => string} format
 */

const maxSeries = 5;
const slow = { journal: { warn: 0.05, bad: 0.25 }, meta: { warn: 0.25, bad: 1 } };
/** A disk's trend is taken over this long, once there is half as much, and is told if it ends within a day. */
const trendMs = 10 * 60_000;
const [hour, day] = [3600, 86_400];

/** @param {API.History} history @param {API.Report | undefined} report @returns {Signal[]} */
export const judge = (history, report) => [disk(history), journal(history), backlog(history, report), meta(history)];

/**
 * Returns each node's series, the worst first by the median of its last minute, which one spike does not move.
 * @param {API.History} history @param {(sample: API.Sample) => number | undefined} measure @param {number} [samples]
 */
function byNode(history, measure, samples = 60 / history.every_seconds) {
  const all = history.nodes.map((node) => {
    const values = node.samples.slice(-samples).flatMap((sample) => measure(sample) ?? []);
    const points = node.samples.flatMap((sample) => {
      const value = measure(sample);
      return value === undefined ? [] : [{ ms: sample.time_ms, value }];
    });
    return { node, name: `node ${node.node}`, points, level: values.sort((a, b) => a - b)[Math.floor((values.length - 1) / 2)] ?? -1 };
  });
  const ranked = all.filter(({ points }) => points.length > 0).sort((a, b) => b.level - a.level);
  const series = ranked.slice(0, maxSeries).sort((a, b) => a.node.node - b.node.node);
  return { ranked, series, worst: ranked.find(({ level }) => level >= 0) };
}

/** @param {number} seconds @param {{warn: number, bad: number}} limits @returns {Tone} */
function toneOfLatency(seconds, { warn, bad }) {
  if (seconds >= bad) {
    return "bad";
  }
  return seconds >= warn ? "warn" : "ok";
}

/** @param {Series} series Of a disk's fill. */
function secondsToFull({ points }) {
  const last = points.at(-1);
  const first = last && points.find(({ ms }) => ms >= last.ms - trendMs);
  if (!last || !first || last.ms - first.ms < trendMs / 2 || last.value <= first.value) {
    return Infinity;
  }
  return (((1 - last.value) / (last.value - first.value)) * (last.ms - first.ms)) / 1000;
}

/** @param {API.History} history @returns {Signal} */
function disk(history) {
  const { ranked, series, worst } = byNode(history, (sample) => sample.disk && fillOf(sample.disk), 1);
  const signal = { name: "Bookie disk", series, top: 1, format: percent };
  if (!worst) {
    return { ...signal, tone: "warn", figure: "–", detail: "No bookie has reported" };
  }
  const soonest = ranked.reduce((a, b) => (secondsToFull(b) < secondsToFull(a) ? b : a));
  const left = secondsToFull(soonest);
  const trend = left < day ? `; at this rate ${soonest.name} is full in ${duration(left)}` : "";
  const level = toneOf(worst.level, diskFull);
  const tone = level === "plain" ? (left < hour ? "warn" : "ok") : level;
  const detail = `Fullest: ${worst.name}, with ${bytes(worst.node.samples.at(-1)?.disk?.free_bytes ?? 0)} free${trend}`;
  return {
    ...signal,
    tone,
    detail,
    figure: percent(worst.level),
    finding: `the disk of ${worst.name} is ${percent(worst.level)} full${trend}`,
  };
}

/** @param {API.History} history @returns {Signal} */
function journal(history) {
  const { series, worst } = byNode(history, (sample) => sample.journal_seconds);
  const signal = { name: "Journal latency", series, top: roundTop(series, 0.001), format: duration };
  if (!worst) {
    return { ...signal, tone: "ok", figure: "Idle", detail: "Nothing was written in the last minute" };
  }
  const figure = duration(worst.level);
  const finding = `the journal of ${worst.name} takes ${figure} to sync, at the 99th percentile`;
  return {
    ...signal,
    figure,
    finding,
    tone: toneOfLatency(worst.level, slow.journal),
    detail: `p99 in the last minute, on ${worst.name}`,
  };
}

/** @param {API.History} history @param {API.Report | undefined} report @returns {Signal} */
function backlog(history, report) {
  const now = history.backlog.at(-1);
  const earlier = history.backlog.toReversed().flatMap((sample) => sample.largest ?? []);
  const names = [...new Set(earlier.map(({ namespace }) => namespace))].slice(0, maxSeries).sort();
  const series = names.map((name) => ({
    name,
    // A namespace that a full list leaves out had less than the others, and not nothing.
    points: history.backlog.flatMap(({ time_ms, largest = [] }) => {
      const value = largest.find(({ namespace }) => namespace === name)?.bytes ?? (largest.length < maxSeries ? 0 : undefined);
      return value === undefined ? [] : [{ ms: time_ms, value }];
    }),
  }));
  const quotas = [...(report?.namespaces ?? []), ...(report?.tenants ?? [])].flatMap((usage) => quotaOf(usage, "quota.backlog") ?? []);
  const level = toneOf(quotas.reduce((most, quota) => Math.max(most, ratioOf(quota)), 0));
  const largest = now?.largest?.[0];
  return {
    name: "Namespace backlog",
    tone: level === "plain" ? "ok" : level,
    figure: now ? bytes(now.bytes) : "–",
    detail: largest ? `Largest: ${largest.namespace}, with ${bytes(largest.bytes)}` : now ? "Nothing is behind" : "Not measured yet",
    series,
    top: roundTop(series, 1024, (most) => 1024 ** Math.floor(Math.log2(most) / 10)),
    format: bytes,
  };
}

/** @param {API.History} history @returns {Signal} */
function meta(history) {
  const { series, worst } = byNode(history, (sample) => sample.meta_seconds);
  const signal = { name: "Metadata store", series, top: roundTop(series, 0.001), format: duration };
  const answering = history.nodes.filter(({ samples }) => samples.length > 0);
  const cutOff = answering.filter(({ samples }) => samples.at(-1)?.meta_seconds === undefined);
  if (answering.length === 0) {
    return { ...signal, tone: "plain", figure: "–", detail: "Not measured yet" };
  }
  if (cutOff.length > 0 || !worst) {
    const detail = `${plural(cutOff.length, "node")} of ${answering.length} cannot read it`;
    return { ...signal, tone: "bad", figure: "No answer", detail, finding: `the metadata store does not answer: ${detail}` };
  }
  const figure = duration(worst.level);
  const tone = toneOfLatency(worst.level, slow.meta);
  const members = history.nodes.filter((node) => node.meta);
  const away = members.filter((node) => node.error).length;
  if (away > 0 && tone !== "bad") {
    const finding = `${away} of the metadata store’s ${members.length} members ${away === 1 ? "is" : "are"} away`;
    return { ...signal, figure, finding, detail: finding, tone: "warn" };
  }
  const finding = `a read of the metadata store takes ${figure} from ${worst.name}`;
  return { ...signal, figure, finding, tone, detail: `Median in the last minute, on ${worst.name}` };
}

/** @param {Signal} signal @param {API.History} history */
export function signalCard({ name, tone, figure, detail, series, top, format }, history) {
  const endMs = Math.max(0, ...history.nodes.map(({ samples }) => samples.at(-1)?.time_ms ?? 0)) || Date.now();
  const startMs = Math.min(endMs, ...history.nodes.map(({ samples }) => samples[0]?.time_ms ?? endMs));
  const verdict = { ok: "ok", plain: "new", warn: "watch", bad: "act" }[tone];
  return el(
    "section",
    { class: `card signal ${tone}` },
    el("div", { class: "top" }, el("h2", {}, name), badge(tone, verdict)),
    el("p", { class: "figure" }, figure),
    el("p", { class: "detail" }, detail),
    chart({ label: `${name}, lately`, series, top, format, startMs, endMs, everyMs: history.every_seconds * 1000 }),
  );
}
