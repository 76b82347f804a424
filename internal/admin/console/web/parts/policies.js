// The policies of the cluster, a tenant or a namespace, and the dialogs that change them.

import { call, get } from "../api.js";
import { el } from "../dom.js";
import { runsTenant } from "../rights.js";
import { badge, field, literal, withCode, withDetail } from "./basics.js";
import { changeDialog, parsePolicies, policyLines } from "./change.js";
import { live } from "./live.js";
import { table } from "./table.js";

/** @typedef {API.Setting & {about?: API.PolicyKey}} Policy */

/** @param {View} view @param {"cluster" | "tenant" | "namespace"} level @param {string} path Where the API has them. */
export function policyEditor(view, level, path) {
  /** @param {() => object} change @returns {import("./change.js").Send} */
  const send = (change) => (confirm) => call("PATCH", path, { body: { ...change(), confirm } });

  /** @param {Policy} policy */
  function editOne({ key, value, source, about }) {
    const input = el("input", { name: "value", value, required: true, autocomplete: "off", spellcheck: "false" });
    /** @type {[string, import("./change.js").Send][]} */
    const actions = [["Save", send(() => ({ set: { [key]: input.value.trim() } }))]];
    if (source !== "default" && (source === level || !["tenant", "cluster"].includes(source))) {
      actions.push([level === "cluster" ? "Use the default" : "Inherit", send(() => ({ unset: [key] }))]);
    }
    const help = about && el("p", { class: "detail" }, `Takes ${about.accepts}. The default is ${about.default}.`);
    changeDialog({ title: key, fields: [about && meaning(about), field("Value", input), help], actions });
    input.select();
  }

  function editSeveral() {
    const lines = policyLines();
    const fields = [field("One key=value a line. All are set, or none.", lines)];
    changeDialog({ title: "Set several policies", fields, actions: [["Save", send(() => ({ set: parsePolicies(lines.value) }))]] });
  }

  /** @param {Policy} policy */
  function action(policy) {
    if (policy.operator && !view.who.operator) {
      return el("span", { class: "detail" }, "Operator’s");
    }
    return runsTenant(view.who) && el("button", { "aria-label": `Edit ${policy.key}`, click: () => editOne(policy) }, "Edit");
  }

  /** @type {(rows: Policy[]) => HTMLElement} */
  const list = table({
    title: "Policies",
    empty: "None.",
    text: (p) => `${p.key} ${p.source}`,
    note: runsTenant(view.who) && el("button", { click: editSeveral }, "Set several…"),
    columns: [
      { name: "Policy", kind: "wide", sort: (p) => p.key, cell: (p) => withDetail(literal(p.key), p.about && meaning(p.about)) },
      { name: "Value", cell: (p) => literal(p.value) },
      {
        name: "From",
        kind: "minor",
        cell: (p) => (p.source === level ? badge("plain", "set here") : el("span", { class: "muted" }, p.source)),
      },
      { name: "Change", kind: "number", cell: action },
    ],
  });
  return live(view, {
    /** @returns {Promise<[API.PolicyKey[], API.Setting[] | API.Scope]>} */
    load: () => Promise.all([get(view, "/policies"), get(view, path)]),
    draw([keys, reply]) {
      const settings = Array.isArray(reply) ? reply : (reply.policies ?? []);
      const policies = settings.map((setting) => ({ ...setting, about: keys.find(({ key }) => key === setting.key) }));
      return [list(policies.sort((a, b) => Number(b.source === level) - Number(a.source === level)))];
    },
  });
}

/** @param {API.PolicyKey} key */
const meaning = (key) => el("p", {}, ...withCode(key.meaning));
