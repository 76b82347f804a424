// The policies that every tenant inherits.

import { page } from "../parts/basics.js";
import { policyEditor } from "../parts/policies.js";

/** @param {View} view */
export function clusterPoliciesPage(view) {
  const subtitle = "Tenants and namespaces inherit these, unless they have their own.";
  return page({ title: "Cluster policies", subtitle }, policyEditor(view, "cluster", "/cluster/policies"));
}
