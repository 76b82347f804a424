// Which address is which page, and who is offered it. The API decides what anyone may really see.

import { groupsPage } from "./pages/groups.js";
import { namespacePage, namespacePoliciesPage } from "./pages/namespace.js";
import { namespacesPage, ownNamespacesPage } from "./pages/namespaces.js";
import { bookiePage, nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { clusterPoliciesPage } from "./pages/policies.js";
import { recordsPage } from "./pages/records.js";
import { namespaceReplicationPage, replicationPage } from "./pages/replication.js";
import { tenantPage, tenantPoliciesPage, tenantsPage } from "./pages/tenants.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { notice, page } from "./parts/basics.js";
import { administers, runsTenant, tenantOf } from "./rights.js";

/** @typedef {(who: API.Caller, params: Record<string, string>) => boolean} Rule */

/** @type {Rule} */
const operators = (who) => who.operator;
/** @type {Rule} */
const namespaceAdmins = (who, params) => administers(who, params.name ?? "");
/** @type {Rule} */
const anyone = () => true;

// Names go into the API's paths, so a pattern takes only what a name can be.
const tenant = "/tenants/(?<name>[a-z0-9-]+)";
const namespace = "/namespaces/(?<name>[a-z0-9-]+/[a-z0-9-]+)";

/** The first that matches and is allowed is shown. @type {[string, string, Rule, (view: View) => Node][]} */
const routes = [
  ["/", "Overview", operators, overviewPage],
  ["/tenants", "Tenants", operators, tenantsPage],
  [tenant, "Tenants", runsTenant, tenantPage],
  [`${tenant}/policies`, "Tenants", runsTenant, tenantPoliciesPage],
  ["/namespaces", "Namespaces", runsTenant, namespacesPage],
  ["/namespaces", "Namespaces", anyone, ownNamespacesPage],
  [namespace, "Namespaces", namespaceAdmins, namespacePage],
  [`${namespace}/policies`, "Namespaces", namespaceAdmins, namespacePoliciesPage],
  [`${namespace}/topics`, "Namespaces", namespaceAdmins, topicsPage],
  [`${namespace}/topics/(?<topic>(?!\\.\\.?$)[\\w.-]+)`, "Namespaces", namespaceAdmins, topicPage],
  [`${namespace}/groups`, "Namespaces", namespaceAdmins, groupsPage],
  [`${namespace}/records`, "Namespaces", anyone, recordsPage],
  [`${namespace}/replication`, "Namespaces", namespaceAdmins, namespaceReplicationPage],
  ["/nodes", "Nodes", operators, nodesPage],
  ["/nodes/bookies/(?<bookie>[0-9a-f-]+)", "Nodes", operators, bookiePage],
  ["/replication", "Replication", runsTenant, replicationPage],
  ["/policies", "Policies", operators, clusterPoliciesPage],
];

/** The first is where the caller begins. @param {API.Caller} who */
export function sectionsFor(who) {
  /** @param {string} name */
  const section = (name) => ({ name, href: `#/${name.toLowerCase()}` });
  if (who.operator) {
    return [{ name: "Overview", href: "#/" }, ...["Tenants", "Namespaces", "Nodes", "Replication", "Policies"].map(section)];
  }
  if (who.tenant_admin) {
    return [{ name: "Tenant", href: `#/tenants/${tenantOf(who)}` }, section("Namespaces"), section("Replication")];
  }
  return [section("Namespaces")];
}

/** @param {string} hash @param {API.Caller} who @param {AbortSignal} signal */
export function pageAt(hash, who, signal) {
  const address = hash.length > "#/".length ? hash : (sectionsFor(who)[0]?.href ?? "");
  const [path = "", ...query] = address.slice(1).split("?");
  for (const [pattern, section, allowed, draw] of routes) {
    const match = new RegExp(`^${pattern}$`).exec(path);
    const params = { ...match?.groups };
    if (match && allowed(who, params)) {
      const content = draw({ who, signal, params, query: new URLSearchParams(query.join("?")) });
      return { section: section === "Tenants" && !who.operator ? "Tenant" : section, content };
    }
  }
  const content = page({ title: "No such page" }, notice("plain", `there is no page at this address, or ${who.name} may not see it`));
  return { section: "", content };
}
