// Usage against quota: of many tenants or namespaces in a list, and of one in full.

import { get } from "../api.js";
import { el } from "../dom.js";
import { amount, bytes, count, percent } from "../format.js";
import { badge, card, link, meter, notice, toneOf, warnings, withDetail } from "./basics.js";
import { live, often } from "./live.js";
import { table } from "./table.js";

/** @typedef {API.Scope} Row */

/** @type {Record<string, Tone>} */
const stateTones = { ok: "ok", slowed: "warn", paused: "warn", held: "bad", rejected: "bad" };

/** @param {string} state */
export const toneOfState = (state) => stateTones[state] ?? "plain";

/** @param {API.Quota} quota */
export const ratioOf = ({ used, limit }) => (limit < 0 || used === 0 ? 0 : used / Math.max(limit, 1));

/** @param {API.Usage | undefined} usage @param {string} key */
export const quotaOf = (usage, key) => usage?.quotas.find((quota) => quota.key === key);

/** @param {API.Quota | undefined} quota */
export function quotaCell(quota) {
  if (!quota || quota.limit < 0) {
    return quota ? amount(quota.used, quota.unit) : "–";
  }
  const ratio = ratioOf(quota);
  return withDetail(`${amount(quota.used, quota.unit)} of ${amount(quota.limit, quota.unit)}`, meter(ratio, toneOf(ratio)));
}

/** Ranks what is in trouble first, and then what holds most. @param {Row} row */
function urgency({ usage }) {
  const fullest = Math.max(0, ...(usage?.quotas ?? []).map(ratioOf));
  const rank = (usage && usage.state !== "ok" ? 2 : 0) + (toneOf(fullest) === "plain" ? 0 : 1);
  return rank + (usage?.hot_bytes ?? 0) / Number.MAX_SAFE_INTEGER;
}

/** @param {View} view @param {"tenants" | "namespaces"} kind @param {string} [tenant] */
export function usageList(view, kind, tenant = "") {
  /** @param {string} name @param {string} key @returns {import("./table.js").Column<Row>} */
  const quotaColumn = (name, key) => ({
    name,
    sort: (row) => quotaOf(row.usage, key)?.used ?? 0,
    cell: (row) => quotaCell(quotaOf(row.usage, key)),
  });
  /** @type {(rows: Row[]) => HTMLElement} */
  const list = table({
    title: tenant ? "Namespaces" : `All ${kind}`,
    empty: "There are none yet.",
    text: (row) => row.name,
    sortBy: "Producers",
    columns: [
      {
        name: "Name",
        sort: (row) => row.name,
        cell: (row) => withDetail(link(`#/${kind}/${row.name}`, row.name), row.default && "the default"),
      },
      { name: "Producers", sort: urgency, cell: ({ usage }) => (usage ? badge(toneOfState(usage.state), usage.state) : "–") },
      quotaColumn("Hot storage", "quota.hot-storage"),
      quotaColumn("Both tiers", "quota.storage"),
      quotaColumn("Backlog", "quota.backlog"),
      { name: "Topics", kind: "number", sort: (row) => row.topics, cell: (row) => count(row.topics) },
      { name: "Partitions", kind: "number", sort: (row) => row.partitions, cell: (row) => count(row.partitions) },
    ],
  });
  return live(view, {
    everyMs: 2 * often,
    /** @returns {Promise<[API.Scope[], API.Report]>} */
    load: () => Promise.all([get(view, `/${kind}`, { tenant }), get(view, "/usage", { tenant })]),
    draw([scopes, report]) {
      const byName = new Map(report[kind].map((usage) => [usage.name, usage]));
      return [list(scopes.map((scope) => ({ ...scope, usage: byName.get(scope.name) })))];
    },
  });
}

/** Every quota of a tenant or a namespace. @param {API.Scope} scope */
export function usageInFull({ usage, warnings: texts }) {
  const quotas = (usage?.quotas ?? []).map((quota) => {
    const ratio = ratioOf(quota);
    const limit = quota.limit < 0 ? "no limit" : `of ${amount(quota.limit, quota.unit)}`;
    const figure = el("dd", {}, el("b", {}, amount(quota.used, quota.unit)), " ", el("span", { class: "muted" }, limit));
    return el("div", {}, el("dt", {}, quota.key), figure, quota.limit >= 0 && el("dd", {}, meter(ratio, toneOf(ratio), percent(ratio))));
  });
  const trouble = usage && usage.state !== "ok" && `Producers are ${usage.state}${usage.reason ? `: ${usage.reason}` : "."}`;
  return [
    trouble && notice(toneOfState(usage.state), trouble),
    ...warnings(texts),
    usage && card("Usage against quota", el("dl", { class: "quotas" }, ...quotas)),
  ];
}

/** From here on a disk is in trouble. */
export const diskFull = 0.9;

/** @param {API.Space} space */
export const fillOf = (space) => (space.capacity_bytes > 0 ? 1 - space.free_bytes / space.capacity_bytes : 0);

/** @param {API.Space} space */
export function diskCell(space) {
  const fill = fillOf(space);
  return withDetail(`${bytes(space.free_bytes)} free of ${bytes(space.capacity_bytes)}`, meter(fill, toneOf(fill, diskFull)));
}
