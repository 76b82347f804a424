// One namespace: the frame of all its views, its usage and its policies.

import { call, get } from "../api.js";
import { el, replace } from "../dom.js";
import { page, tabs } from "../parts/basics.js";
import { changeDialog, deleteButton } from "../parts/change.js";
import { live, often } from "../parts/live.js";
import { policyEditor } from "../parts/policies.js";
import { usageInFull } from "../parts/usage.js";
import { administers, runsTenant } from "../rights.js";

/** The namespace's path in the API and, after a #, in the console. @param {View} view */
export const pathOf = (view) => `/namespaces/${view.params.name}`;

/** @param {View} view @param {{tab: string, actions?: Child[]}} head @param {...Child} content */
export function namespaceFrame(view, { tab, actions }, ...content) {
  const name = view.params.name ?? "";
  const tenant = name.split("/")[0] ?? "";
  const offered = administers(view.who, name) ? ["Usage", "Topics", "Groups", "Records", "Replication", "Policies"] : ["Records"];
  const views = tabs(
    tab,
    offered.map((each) => [each, `#${pathOf(view)}${each === "Usage" ? "" : `/${each.toLowerCase()}`}`]),
  );
  /** @type {[string, string][]} */
  const trail = runsTenant(view.who) ? [[`Tenant ${tenant}`, `#/tenants/${tenant}`]] : [];
  return page({ title: name, trail, actions, tabs: views }, ...content);
}

/** @param {View} view @param {boolean} paused */
function pauseButton(view, paused) {
  const verb = paused ? "Resume" : "Pause";
  const click = () =>
    changeDialog({
      title: `${verb} ${view.params.name}`,
      fields: [el("p", {}, paused ? "Its producers go on." : "Its producers are held back until it is resumed. Its consumers go on.")],
      actions: [[verb, () => call("POST", `${pathOf(view)}/${verb.toLowerCase()}`)]],
    });
  return el("button", { click }, `${verb}…`);
}

/** @param {View} view */
export function namespacePage(view) {
  const [slot, pause, resume] = [el("span"), pauseButton(view, false), pauseButton(view, true)];
  const usage = live(view, {
    everyMs: often,
    load: () => get(view, pathOf(view)),
    draw(/** @type {API.Scope} */ namespace) {
      replace(slot, view.who.operator && (namespace.paused ? resume : pause));
      return usageInFull(namespace);
    },
  });
  const actions = [slot, runsTenant(view.who) && deleteButton("namespace", view.params.name ?? "")];
  return namespaceFrame(view, { tab: "Usage", actions }, usage);
}

/** @param {View} view */
export const namespacePoliciesPage = (view) => namespaceFrame(view, { tab: "Policies" }, policyEditor(view, "namespace", pathOf(view)));
