// The namespaces that a caller runs, or has a role in.

import { link, page } from "../parts/basics.js";
import { createButton } from "../parts/change.js";
import { table } from "../parts/table.js";
import { usageList } from "../parts/usage.js";
import { administers, tenantOf } from "../rights.js";

/** @param {View} view */
export function namespacesPage(view) {
  const create = createButton("namespace", view.who.operator ? undefined : tenantOf(view.who));
  return page({ title: "Namespaces", actions: [create] }, usageList(view, "namespaces"));
}

/** @param {View} view */
export function ownNamespacesPage({ who }) {
  /** @type {(rows: {name: string, roles: string}[]) => HTMLElement} */
  const list = table({
    title: "Your roles",
    empty: "You have no role in any namespace. An admin of your tenant can give you one.",
    text: ({ name }) => name,
    columns: [
      { name: "Namespace", cell: ({ name }) => link(`#/namespaces/${name}${administers(who, name) ? "" : "/records"}`, name) },
      { name: "Roles", cell: ({ roles }) => roles },
    ],
  });
  return page(
    { title: "Namespaces" },
    list(Object.entries(who.roles).map(([name, roles]) => ({ name: `${tenantOf(who)}/${name}`, roles }))),
  );
}
