// What is wrong, the four signals, and who is using the disks.

import { get, within } from "../api.js";
import { el, replace } from "../dom.js";
import { bytes, percent, plural, sentence } from "../format.js";
import { badge, link, meter, page, toneOf } from "../parts/basics.js";
import { live, often, seldom } from "../parts/live.js";
import { judge, signalCard } from "../parts/signals.js";
import { table } from "../parts/table.js";
import { diskCell, fillOf, quotaOf, ratioOf, toneOfState } from "../parts/usage.js";
import { linkProblems } from "./replication.js";

const firstFindings = 6;
const maxFindings = 200;
const maxHolders = 8;
const patienceMs = 25_000;

/** @typedef {{tone: Tone, text: string, href: string}} Finding */

/** @param {View} view */
export function overviewPage(view) {
  const subtitle = el("span", {}, "\u00a0");
  const verdict = el("section", { class: "verdict", "aria-label": "What needs attention" });
  const cards = el("div", { class: "signals" });
  /** Each source's findings, once it has answered. @type {Record<string, Finding[] | undefined>} */
  const found = { cluster: undefined, signals: undefined, usage: undefined, replication: undefined };
  /** @type {API.Report | undefined} */
  let report;
  /** @type {API.History | undefined} */
  let history;

  /** @template T @param {string} name @param {string} path @param {number} everyMs @param {(data: T) => Child[]} draw */
  function source(name, path, everyMs, draw) {
    const failed = () => {
      found[name] = [{ tone: "warn", text: "not everything could be checked", href: "#/nodes" }];
      drawVerdict(verdict, found);
    };
    const drawAndJudge = (/** @type {T} */ data) => {
      const content = draw(data);
      drawVerdict(verdict, found);
      return content;
    };
    return live(view, { load: () => get({ signal: within(view.signal, patienceMs) }, path), draw: drawAndJudge, failed, everyMs });
  }

  function drawSignals() {
    const known = history;
    const signals = known ? judge(known, report) : [];
    replace(cards, ...signals.map((signal) => known && signalCard(signal, known)));
    return signals;
  }

  const cluster = source("cluster", "/cluster", seldom, (/** @type {API.Status} */ status) => {
    const sizes = [
      plural(status.nodes.length, "node"),
      plural(status.tenants, "tenant"),
      plural(status.namespaces, "namespace"),
      plural(status.partitions, "partition"),
    ];
    subtitle.textContent = [`Cluster ${status.name}`, ...sizes].join(" · ");
    found.cluster = status.problems.map((text) => ({ tone: "bad", text, href: "#/nodes" }));
    return [];
  });
  const replication = source("replication", "/geo/status", seldom, (/** @type {API.Replication[]} */ all) => {
    found.replication = all.flatMap(linkProblems).map((problem) => ({ ...problem, href: "#/replication" }));
    return [];
  });
  const signals = source("signals", "/cluster/signals", often, (/** @type {API.History} */ latest) => {
    history = latest;
    const silent = latest.nodes.flatMap(({ node, error }) => (error ? `node ${node} ${error.replace(/^it /, "")}` : []));
    found.signals = [
      ...silent.map((text) => ({ tone: /** @type {Tone} */ ("bad"), text, href: "#/nodes" })),
      ...drawSignals().flatMap(({ tone, finding }) => (finding && tone !== "ok" ? { tone, text: finding, href: "#/nodes" } : [])),
    ];
    return [cards];
  });
  const drawDisks = disks();
  const usage = source("usage", "/usage", 2 * often, (/** @type {API.Report} */ latest) => {
    report = latest;
    found.usage = [
      ...latest.namespaces.flatMap((u) => quotaFindings("namespace", u)),
      ...latest.tenants.flatMap((u) => quotaFindings("tenant", u)),
    ];
    drawSignals();
    return [drawDisks(latest)];
  });
  drawVerdict(verdict, found);
  cluster.classList.add("unseen");
  replication.classList.add("unseen");
  return page({ title: "Overview", subtitle }, verdict, cluster, replication, signals, usage);
}

/** @param {"tenant" | "namespace"} kind @param {API.Usage} usage @returns {Finding[]} */
function quotaFindings(kind, { name, state, quotas }) {
  const href = `#/${kind}s/${name}`;
  const fullest = quotas.reduce((a, b) => (ratioOf(b) > ratioOf(a) ? b : a));
  const tone = toneOf(ratioOf(fullest));
  const atQuota = tone !== "plain" && `at ${percent(ratioOf(fullest))} of its ${fullest.key}`;
  if (state !== "ok" && kind === "namespace") {
    return [{ tone: toneOfState(state), href, text: `producers of ${name} are ${state}${atQuota ? `, ${atQuota}` : ""}` }];
  }
  return atQuota ? [{ tone, href, text: `${kind} ${name} is ${atQuota}` }] : [];
}

/** It says that all is well only once every source has. @param {HTMLElement} into @param {Record<string, Finding[] | undefined>} found */
function drawVerdict(into, found) {
  const distinct = new Map(Object.values(found).flatMap((some) => (some ?? []).map((finding) => [finding.text, finding])));
  const all = [...distinct.values()].sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
  const waiting = Object.values(found).includes(undefined);
  into.className = `verdict ${all[0]?.tone ?? (waiting ? "plain" : "ok")}`;
  if (all.length === 0) {
    replace(into, el("h2", {}, waiting ? "Checking…" : "Nothing needs attention"));
    return;
  }
  const lines = all.slice(0, maxFindings).map(({ tone, text, href }) => el("li", { class: tone }, link(href, sentence(text))));
  const rest = lines.splice(firstFindings);
  const summary = el("summary", { class: "detail" }, `And ${all.length - firstFindings} more`);
  const more = rest.length > 0 && el("details", { open: into.querySelector("details")?.open }, summary, el("ul", {}, ...rest));
  replace(into, el("h2", {}, `${plural(all.length, "thing")} to look at`), el("ul", {}, ...lines), more);
}

function disks() {
  let total = 0;
  /** @param {API.Usage} usage */
  const held = (usage) => usage.hot_bytes + (usage.archive_bytes ?? 0);
  /** @type {(rows: API.Usage[]) => HTMLElement} */
  const holders = table({
    title: "Who is using the disks",
    empty: "Nothing is stored on the bookies.",
    note: link("#/namespaces", "All namespaces"),
    columns: [
      { name: "Namespace", cell: ({ name }) => link(`#/namespaces/${name}`, name) },
      { name: "Share", kind: "wide", cell: (usage) => meter(held(usage) / total, "plain") },
      { name: "Hot", kind: "number", cell: ({ hot_bytes }) => bytes(hot_bytes) },
      { name: "Of its quota", kind: "number", cell: hotQuota },
      { name: "Local store", kind: "number", cell: ({ archive_bytes }) => (archive_bytes ? bytes(archive_bytes) : "–") },
    ],
  });
  /** @type {(rows: API.Disk[]) => HTMLElement} */
  const bookies = table({
    title: "Fullest bookies",
    empty: "There is no bookie.",
    note: link("#/nodes", "All nodes"),
    columns: [
      { name: "Bookie", cell: ({ id, node }) => link(`#/nodes/bookies/${id}`, `node ${node}`) },
      { name: "Disk", kind: "wide", cell: (disk) => (disk.up ? diskCell(disk) : badge("bad", "down")) },
    ],
  });
  const element = el("div", { class: "pair" }, holders([]), bookies([]));
  return (/** @type {API.Report} */ report) => {
    total = report.namespaces.reduce((sum, usage) => sum + held(usage), 0);
    const holding = report.namespaces.filter((usage) => held(usage) > 0);
    holders(holding.sort((a, b) => held(b) - held(a)).slice(0, maxHolders));
    bookies((report.bookies ?? []).toSorted((a, b) => fillOf(b) - fillOf(a) || a.node - b.node).slice(0, maxHolders));
    return element;
  };
}

/** @param {API.Usage} usage */
function hotQuota(usage) {
  const quota = quotaOf(usage, "quota.hot-storage");
  if (!quota || quota.limit < 0) {
    return "no limit";
  }
  const tone = toneOf(ratioOf(quota));
  return tone === "plain" ? percent(ratioOf(quota)) : badge(tone, percent(ratioOf(quota)));
}
