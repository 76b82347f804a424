// Nodes, bookies, the repair of ledgers, and the members of the metadata store.

import { get, Refusal } from "../api.js";
import { el } from "../dom.js";
import { bytes, count, plural, sentence } from "../format.js";
import { badge, card, link, literal, meter, page, stats, withCode, withDetail } from "../parts/basics.js";
import { live, often, reloadButton, seldom } from "../parts/live.js";
import { table } from "../parts/table.js";
import { diskCell } from "../parts/usage.js";

const externalEtcd = 409;
const shortIDLength = 8;

/** @param {View} view */
export function nodesPage(view) {
  const [nodes, bookies] = [nodeTable(), bookieTable()];
  const status = live(view, {
    everyMs: seldom,
    load: () => get(view, "/cluster"),
    draw: (/** @type {API.Status} */ s) => [
      s.problems.length > 0 && problems(s.problems),
      nodes(s.nodes),
      bookies(s.storage.bookies),
      s.storage.ledgers && repair(s.storage.ledgers),
    ],
  });
  return page({ title: "Nodes and repair", actions: [reloadButton()] }, status, metaMembers(view));
}

/** @param {string[]} texts */
function problems(texts) {
  const lines = texts.map((text) => el("li", {}, el("span", {}, ...withCode(sentence(text)))));
  return el("section", { class: "verdict bad" }, el("h2", {}, plural(texts.length, "problem")), el("ul", {}, ...lines));
}

/** @returns {(rows: API.Node[]) => HTMLElement} */
function nodeTable() {
  return table({
    title: "Nodes",
    empty: "None.",
    text: (n) => `${n.id} ${n.state} ${n.rack ?? ""} ${n.pool ?? ""}`,
    columns: [
      { name: "Node", cell: (n) => withDetail(String(n.id), n.controller && "controller") },
      { name: "State", cell: (n) => badge(n.state === "live" ? "ok" : n.state === "leaving" ? "warn" : "bad", n.state) },
      { name: "Roles", cell: (n) => n.roles.join(", ") },
      { name: "Rack and pool", kind: "minor", cell: (n) => literal([n.rack, n.pool].filter(Boolean).join(" · ") || "–") },
      { name: "Kafka", kind: "minor", cell: (n) => literal(Object.values(n.listeners ?? {}).join(", ") || "–") },
      { name: "Version", kind: "minor", cell: (n) => n.version ?? "–" },
      { name: "Partitions", kind: "number", sort: (n) => n.partitions, cell: (n) => count(n.partitions) },
    ],
  });
}

/** @param {API.Bookie} bookie */
function bookieState({ state, up, replaced, read_only }) {
  if (state === "active" && (!up || replaced)) {
    return badge("bad", replaced ? "replaced" : "down");
  }
  return read_only ? withDetail(badge("bad", "read-only"), read_only) : badge(state === "active" ? "ok" : "warn", state);
}

/** @returns {(rows: API.Bookie[]) => HTMLElement} */
function bookieTable() {
  /** @param {API.Bookie} b */
  const name = (b) => literal(b.id.slice(0, shortIDLength));
  return table({
    title: "Bookies",
    empty: "There is no bookie.",
    columns: [
      { name: "Node", cell: (b) => String(b.node) },
      { name: "Bookie", cell: (b) => (b.replaced || b.state === "forgotten" ? name(b) : link(`#/nodes/bookies/${b.id}`, name(b))) },
      { name: "State", cell: bookieState },
      { name: "Disk", kind: "wide", cell: (b) => (b.up ? diskCell(b) : "–") },
      { name: "In ledgers", kind: "number", sort: (b) => b.used_bytes, cell: (b) => bytes(b.used_bytes) },
      { name: "Ledgers", kind: "number", sort: (b) => b.ledgers, cell: (b) => count(b.ledgers) },
    ],
  });
}

/** @param {API.Ledgers} ledgers */
function repair({ total, open, under_replicated, unavailable, displaced, dead }) {
  /** @param {number} value @param {Tone} tone */
  const figure = (value, tone) => (value > 0 ? el("span", { class: `flagged ${tone}` }, count(value)) : "0");
  const whole = `${count(total - under_replicated)} of ${plural(total, "ledger")} with all their copies`;
  return card(
    "Repair",
    meter(total > 0 ? 1 - under_replicated / total : 1, under_replicated > 0 ? "warn" : "ok", whole),
    stats(
      ["Lacking copies", figure(under_replicated, "warn")],
      ["With no copy in reach", figure(unavailable, "bad")],
      ["Outside their pool", figure(displaced, "warn")],
      ["Open", count(open)],
      ["Being deleted", count(dead)],
    ),
  );
}

/** @param {View} view */
function metaMembers(view) {
  const title = "Metadata store";
  /** @type {(rows: API.MetaMember[]) => HTMLElement} */
  const list = table({
    title,
    empty: "This cluster uses an external etcd.",
    columns: [
      { name: "Node", cell: (m) => String(m.node) },
      { name: "State", cell: (m) => (m.up ? badge("ok", "up") : badge("bad", "down")) },
      { name: "Part", cell: (m) => (m.leader ? "leader" : m.learner ? "learner" : "follower") },
      { name: "Address", kind: "minor", cell: (m) => literal(m.addr || "–") },
      { name: "Size against quota", kind: "number", cell: (m) => (m.up ? bytes(m.bytes) : "–") },
    ],
  });
  const load = () =>
    get(view, "/meta/members").catch((error) => (error instanceof Refusal && error.status === externalEtcd ? [] : Promise.reject(error)));
  return live(view, { everyMs: seldom, load, draw: (members) => [list(members)] });
}

/** Who holds one bookie's disk. @param {View} view */
export function bookiePage(view) {
  const bookie = view.params.bookie ?? "";
  let total = 1;
  /** @param {API.Holder} holder */
  const held = (holder) => holder.bytes + (holder.archive_bytes ?? 0);
  /** @type {(rows: API.Holder[]) => HTMLElement} */
  const holders = table({
    title: "Who is using this disk",
    empty: "It holds nothing.",
    text: ({ name }) => name,
    columns: [
      { name: "Namespace", cell: ({ name }) => (name.includes("/") ? link(`#/namespaces/${name}`, name) : name) },
      { name: "Share", kind: "wide", cell: (holder) => meter(held(holder) / total, "plain") },
      { name: "Ledgers", kind: "number", cell: (holder) => bytes(holder.bytes) },
      { name: "Local store", kind: "number", cell: (holder) => bytes(holder.archive_bytes ?? 0) },
    ],
  });
  /** @param {API.Disk} disk */
  function draw(disk) {
    total = (disk.holders ?? []).reduce((sum, holder) => sum + held(holder), 0) || 1;
    const state = disk.up ? badge("ok", "up") : badge("bad", "down");
    return [
      stats(["Node", String(disk.node)], ["State", state], ["Capacity", bytes(disk.capacity_bytes)], ["Free", bytes(disk.free_bytes)]),
      holders(disk.holders ?? []),
    ];
  }
  const content = live(view, {
    everyMs: 2 * often,
    load: () => get(view, "/usage", { bookie }),
    draw: (/** @type {API.Report} */ report) => (report.bookies ?? []).flatMap(draw),
  });
  return page({ title: `Bookie ${bookie.slice(0, shortIDLength)}`, trail: [["Nodes and repair", "#/nodes"]] }, content);
}
