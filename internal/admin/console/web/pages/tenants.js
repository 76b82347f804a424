// All tenants, and one.

import { get } from "../api.js";
import { page, tabs } from "../parts/basics.js";
import { createButton, deleteButton } from "../parts/change.js";
import { live, often } from "../parts/live.js";
import { policyEditor } from "../parts/policies.js";
import { usageInFull, usageList } from "../parts/usage.js";

/** @param {View} view */
export const tenantsPage = (view) => page({ title: "Tenants", actions: [createButton("tenant")] }, usageList(view, "tenants"));

/** @param {View} view @param {string} tab @param {...Child} content */
function frame({ who, params: { name = "" } }, tab, ...content) {
  const base = `#/tenants/${name}`;
  const views = tabs(tab, [
    ["Usage", base],
    ["Policies", `${base}/policies`],
  ]);
  const actions = [createButton("namespace", name), who.operator && deleteButton("tenant", name)];
  return page({ title: name, trail: who.operator ? [["Tenants", "#/tenants"]] : [], actions, tabs: views }, ...content);
}

/** @param {View} view */
export function tenantPage(view) {
  const usage = live(view, { everyMs: often, load: () => get(view, `/tenants/${view.params.name}`), draw: usageInFull });
  return frame(view, "Usage", usage, usageList(view, "namespaces", view.params.name));
}

/** @param {View} view */
export const tenantPoliciesPage = (view) => frame(view, "Policies", policyEditor(view, "tenant", `/tenants/${view.params.name}`));
