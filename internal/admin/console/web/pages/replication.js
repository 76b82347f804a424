// How each replicated namespace stands with the other clusters.

import { get } from "../api.js";
import { bytes, count, duration, plural, time } from "../format.js";
import { badge, link, literal, notice, page, withDetail } from "../parts/basics.js";
import { live, often, seldom } from "../parts/live.js";
import { table } from "../parts/table.js";
import { namespaceFrame, pathOf } from "./namespace.js";

/** A backlog older than this is worth a look. */
const behindSeconds = 60;
const maxNotices = 10;

/** @param {string} state @returns {Tone} */
const toneOfLink = (state) => (state === "ok" ? "ok" : state === "connecting" ? "warn" : "bad");

/** @param {API.Replication} status @returns {{tone: Tone, text: string}[]} */
export function linkProblems({ namespace, remotes }) {
  return (remotes ?? []).flatMap(({ cluster, state, outgoing }) => {
    if (state !== "ok") {
      return { tone: toneOfLink(state), text: `replication of ${namespace} with cluster ${cluster}: ${state}` };
    }
    const behind = outgoing.seconds >= behindSeconds;
    return behind ? { tone: "warn", text: `cluster ${cluster} is ${duration(outgoing.seconds)} behind on ${namespace}` } : [];
  });
}

/** What needs a decision, or will never be replicated. @param {API.Replication} status */
function remarks({ namespace, remotes, warnings = [] }) {
  const ofLinks = (remotes ?? []).flatMap(({ cluster, notes = [], gaps = [], set_aside = [] }) => [
    ...notes.map((note) => `with ${cluster}, ${note}`),
    ...gaps.map(
      (e) => `${plural(e.records, "record")} of ${e.topic}, partition ${e.partition}, went before replication with ${cluster} reached them`,
    ),
    ...set_aside.map(
      (e) => `${plural(e.records, "record")} of ${e.topic}, partition ${e.partition}, that ${cluster} never had went to ${e.kept_in}`,
    ),
  ]);
  return [...warnings, ...ofLinks].map((text) => `${namespace}: ${text}`);
}

/** @param {API.Backlog | undefined} backlog */
function backlogCell(backlog) {
  if (!backlog) {
    return "not known";
  }
  const figures = `${plural(backlog.records, "record")}, ${bytes(backlog.bytes)}`;
  return backlog.records > 0
    ? withDetail(figures, backlog.problem ?? `the oldest for ${duration(backlog.seconds)}`)
    : withDetail("nothing", backlog.problem);
}

/** @param {View} view @param {string} path @param {string} empty */
function links(view, path, empty) {
  /** @type {(rows: (API.Link & {of: API.Replication})[]) => HTMLElement} */
  const list = table({
    title: "Links",
    empty,
    text: (l) => `${l.of.namespace} ${l.cluster} ${l.state}`,
    sortBy: "State",
    columns: [
      {
        name: "Namespace",
        sort: (l) => l.of.namespace,
        cell: ({ of }) => withDetail(link(`#/namespaces/${of.namespace}`, of.namespace), of.mode),
      },
      { name: "Role here", cell: ({ of }) => withDetail(of.role, of.role !== "primary" && of.primary && `${of.primary} is primary`) },
      { name: "Other cluster", sort: (l) => l.cluster, cell: (l) => l.cluster },
      { name: "State", sort: (l) => Number(l.state !== "ok"), cell: (l) => withDetail(badge(toneOfLink(l.state), l.state), l.error) },
      { name: "Yet to send", sort: (l) => l.outgoing.bytes, cell: (l) => backlogCell(l.outgoing) },
      { name: "Yet to receive", sort: (l) => l.incoming?.bytes ?? 0, cell: (l) => backlogCell(l.incoming) },
      {
        name: "Last contact, UTC",
        kind: "number",
        cell: (l) => (l.last_contact ? time(Date.parse(l.last_contact)).slice(0, 19) : "–"),
      },
    ],
  });
  return live(view, {
    everyMs: 2 * often,
    load: () => get(view, path),
    draw(/** @type {API.Replication[]} */ all) {
      const texts = all.flatMap(remarks);
      return [
        list(all.flatMap((of) => (of.remotes ?? []).map((remote) => ({ ...remote, of })))),
        ...texts.slice(0, maxNotices).map((text) => notice("warn", text)),
        texts.length > maxNotices && notice("plain", `And ${texts.length - maxNotices} more, which terrace geo status lists.`),
      ];
    },
  });
}

/** @param {View} view */
function remotes(view) {
  /** @type {(rows: API.Remote[]) => HTMLElement} */
  const list = table({
    title: "Other clusters",
    empty: "There are none. Add one, on each side, with terrace geo remote add.",
    columns: [
      { name: "Cluster", cell: (r) => r.name },
      { name: "State", cell: (r) => withDetail(badge(toneOfLink(r.state), r.state), r.error) },
      { name: "Addresses", cell: (r) => withDetail(literal(r.urls.join(", ")), !r.tls && "without TLS") },
      { name: "Namespaces", kind: "number", cell: (r) => count(r.namespaces) },
    ],
  });
  return live(view, { everyMs: seldom, load: () => get(view, "/geo/remotes"), draw: (rows) => [list(rows)] });
}

/** @param {View} view */
export function replicationPage(view) {
  const all = links(view, "/geo/status", "No namespace is replicated. The policy geo.clusters turns that on.");
  return page({ title: "Replication" }, all, view.who.operator && remotes(view));
}

/** @param {View} view */
export function namespaceReplicationPage(view) {
  const own = links(view, `${pathOf(view)}/geo`, "This namespace is not replicated. The policy geo.clusters turns that on.");
  return namespaceFrame(view, { tab: "Replication" }, own);
}
