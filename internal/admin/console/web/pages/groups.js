// A namespace's consumer and share groups with their lag, and one group in full.

import { get, search } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { badge, link, literal, meter, notice, stats, warnings, withDetail } from "../parts/basics.js";
import { live, often, seldom } from "../parts/live.js";
import { table } from "../parts/table.js";
import { namespaceFrame, pathOf } from "./namespace.js";

/** @type {Record<string, string>} */
const typeNames = { classic: "consumer (classic)", consumer: "consumer", share: "share" };

/** A group with lag and no members is not catching up. @param {API.Group} group */
function stateBadge({ state, lag }) {
  if (state === "Empty") {
    return badge(lag > 0 ? "warn" : "plain", "no members");
  }
  return state === "Stable" ? badge("ok", "stable") : badge("warn", "rebalancing");
}

/** @param {View} view */
export function groupsPage(view) {
  const id = view.query.get("group");
  return namespaceFrame(view, { tab: "Groups" }, id ? oneGroup(view, id) : allGroups(view));
}

/** @param {View} view */
function allGroups(view) {
  const [contains, after] = [view.query.get("contains") ?? "", view.query.get("after") ?? ""];
  /** @param {Record<string, string>} query */
  const address = (query) => `#${pathOf(view)}/groups${search(query)}`;
  const input = el("input", {
    type: "search",
    name: "contains",
    value: contains,
    placeholder: "Find by ID",
    "aria-label": "Find groups by ID",
  });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.assign(address({ contains: input.value }));
  };
  let most = 1;
  /** @type {(rows: API.Group[]) => HTMLElement} */
  const list = table({
    title: "Groups",
    empty: contains ? "No group has that in its ID." : "This namespace has no groups.",
    sortBy: "Lag, in records",
    note: el("form", { submit }, input),
    columns: [
      { name: "Group", sort: (g) => g.id, cell: (g) => withDetail(link(address({ group: g.id }), literal(g.id)), g.error) },
      { name: "Type", kind: "minor", sort: (g) => g.type, cell: (g) => typeNames[g.type] },
      { name: "State", cell: stateBadge },
      { name: "Members", kind: "number", sort: (g) => g.member_count, cell: (g) => count(g.member_count) },
      {
        name: "Lag, in records",
        kind: "wide",
        sort: (g) => g.lag,
        cell: (g) => (g.error && !g.lag ? "not known" : meter(g.lag / most, "plain", count(g.lag))),
      },
    ],
  });
  return live(view, {
    everyMs: seldom,
    load: () => get(view, `${pathOf(view)}/groups`, { contains, after }),
    draw(/** @type {API.Groups} */ { groups, next, warnings: texts }) {
      most = Math.max(1, ...groups.map((group) => group.lag));
      const more =
        next &&
        el(
          "p",
          {},
          `These are ${groups.length} groups in the order of their IDs. `,
          link(address({ contains, after: next }), "Show the next"),
        );
      return [...warnings(texts), more, list(groups)];
    },
  });
}

/** @param {View} view @param {string} id */
function oneGroup(view, id) {
  let most = 1;
  /** @param {API.Position} p */
  const records = (p) => `#${pathOf(view)}/records${search({ topic: p.topic, partition: String(p.partition), offset: String(p.offset) })}`;
  /** @type {(rows: API.Position[]) => HTMLElement} */
  const positions = table({
    title: "Partitions",
    empty: "The group has no offsets and no assignment.",
    text: (p) => `${p.topic} ${p.client_id ?? ""}`,
    sortBy: "Lag",
    columns: [
      { name: "Topic", sort: (p) => p.topic, cell: (p) => withDetail(link(`#${pathOf(view)}/topics/${p.topic}`, p.topic), p.held) },
      { name: "Partition", kind: "number", cell: (p) => count(p.partition) },
      { name: "Offset", kind: "number", cell: (p) => (p.offset < 0 ? "none yet" : link(records(p), count(p.offset))) },
      { name: "End", kind: "number", cell: (p) => count(p.end_offset) },
      { name: "Lag", kind: "wide", sort: (p) => p.lag, cell: (p) => (p.lag < 0 ? "–" : meter(p.lag / most, "plain", count(p.lag))) },
      { name: "Client ID", kind: "minor", cell: (p) => (p.client_id ? literal(p.client_id) : "–") },
    ],
  });
  /** @type {(rows: API.Member[]) => HTMLElement} */
  const members = table({
    title: "Members",
    empty: "None is connected.",
    text: (m) => `${m.client_id} ${m.host}`,
    columns: [
      { name: "Client ID", sort: (m) => m.client_id, cell: (m) => literal(m.client_id) },
      { name: "Host", cell: (m) => m.host },
      { name: "Member ID", kind: "minor", cell: (m) => literal(m.id) },
      { name: "Partitions", kind: "number", sort: (m) => m.partitions, cell: (m) => count(m.partitions) },
    ],
  });
  /** @param {API.Group} g */
  function draw(g) {
    const [shown, listed] = [g.partitions ?? [], g.members ?? []];
    const cut = shown.length < g.partition_count || listed.length < g.member_count;
    most = Math.max(1, ...shown.map((p) => p.lag));
    return [
      g.error && notice("warn", g.error),
      stats(["Group", literal(g.id)], ["Type", typeNames[g.type]], ["State", stateBadge(g)], ["Lag, in records", count(g.lag)]),
      cut &&
        notice(
          "plain",
          `The ${count(shown.length)} partitions with the most lag, and ${count(listed.length)} of ${count(g.member_count)} members, are shown.`,
        ),
      positions(shown),
      members(listed),
    ];
  }
  const load = () => get(view, `${pathOf(view)}/groups`, { group: id });
  return live(view, { everyMs: often, load, draw: (/** @type {API.Groups} */ { groups }) => groups.flatMap(draw) });
}
