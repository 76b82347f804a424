// Dialogs that change something. The API says when a change would delete data, and then they ask.

import { call, messageOf, Refusal } from "../api.js";
import { el } from "../dom.js";
import { sentence } from "../format.js";
import { field, notice, warnings, withCode } from "./basics.js";
import { reload } from "./live.js";

const unconfirmed = 428;

/** Where the outcome of the last change is shown, until it is dismissed or another begins. */
export const outcomes = el("div", { class: "outcomes", role: "status" });

/** @typedef {(confirm: boolean) => Promise<API.Outcome>} Send */

/** Opens a modal dialog, which gives the focus back when it closes. @param {string} title @param {...Child} content */
export function openDialog(title, ...content) {
  const dialog = el("dialog", { "aria-label": title, close: () => dialog.remove() }, el("h2", {}, title), ...content);
  outcomes.replaceChildren();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Enter takes the first action. Where the API wants a confirmation, Cancel has the focus.
 * @param {{title: string, fields: Child[], actions: [string, Send][], done?: () => void}} options
 */
export function changeDialog({ title, fields, actions, done = reload }) {
  const problem = el("div", { role: "alert" });
  const inputs = el("fieldset", { class: "stack" }, ...fields);
  const cancel = el("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const [main, ...others] = actions.map(([name, send], i) => button(name, i === 0 ? "primary" : "", send, false));
  const buttons = el("div", { class: "actions" }, main, ...others, cancel);
  const form = el("form", { class: "stack", submit: (event) => event.preventDefault() }, inputs, problem, buttons);
  const dialog = openDialog(title, form);

  /** @param {string} name @param {string} style @param {Send} send @param {boolean} confirm */
  function button(name, style, send, confirm) {
    const click = () => form.ariaBusy === "true" || (style === "primary" && !form.reportValidity()) || attempt(send, confirm);
    return el("button", { type: style === "primary" ? "submit" : "button", class: style, click }, name);
  }

  /** @param {Send} send @param {boolean} confirm */
  async function attempt(send, confirm) {
    form.ariaBusy = "true";
    inputs.inert = true; // What is confirmed must be what was asked about.
    try {
      const outcome = await send(confirm);
      dialog.close();
      announce(outcome);
      done();
    } catch (error) {
      const asking = error instanceof Refusal && error.status === unconfirmed;
      problem.replaceChildren(notice("bad", messageOf(error) + (asking ? ". This cannot be undone." : "")));
      if (asking) {
        buttons.replaceChildren(cancel, button("Delete the data", "danger", send, true)); // The second click of two cancels.
      }
      inputs.inert = asking || confirm;
      ((!inputs.inert && inputs.querySelector("input")) || cancel).focus();
    } finally {
      form.ariaBusy = "false";
    }
  }
}

/** @param {API.Outcome} outcome */
function announce(outcome) {
  const dismiss = el("button", { click: () => outcomes.replaceChildren() }, "Dismiss");
  outcomes.replaceChildren(
    el("div", { class: "card stack" }, el("p", {}, ...withCode(sentence(outcome.message))), ...warnings(outcome.warnings), dismiss),
  );
}

/** Reads lines of key=value, as the terrace command takes them. @param {string} text */
export function parsePolicies(text) {
  const lines = text.split("\n").filter((line) => line.trim() !== "");
  const pairs = lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) {
      throw new Error(`write each policy as key=value, unlike “${line.trim()}”`);
    }
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
  return Object.fromEntries(pairs);
}

export const policyLines = () => el("textarea", { name: "policies", rows: 4, spellcheck: "false", placeholder: "retention.time=7d" });

/** @param {"tenant" | "namespace"} kind @param {string} [tenant] Of a namespace, if that is known. */
export function createButton(kind, tenant) {
  function click() {
    const placeholder = kind === "namespace" && !tenant && "tenant/namespace";
    const name = el("input", { name: "name", required: true, autocomplete: "off", spellcheck: "false", placeholder });
    const policies = policyLines();
    const fullName = () => (tenant && !name.value.includes("/") ? `${tenant}/` : "") + name.value.trim();
    changeDialog({
      title: tenant ? `New ${kind} in ${tenant}` : `New ${kind}`,
      fields: [field("Name", name), field("Policies, if any: one key=value a line", policies)],
      actions: [["Create", () => call("POST", `/${kind}s`, { body: { name: fullName(), policies: parsePolicies(policies.value) } })]],
    });
  }
  return el("button", { class: "primary", click }, `New ${kind}`);
}

/** @param {"tenant" | "namespace"} kind @param {string} name */
export function deleteButton(kind, name) {
  const click = () =>
    changeDialog({
      title: `Delete ${kind} ${name}`,
      fields: [el("p", {}, "If it holds anything, you are told how much, and asked again.")],
      actions: [["Delete", (confirm) => call("DELETE", `/${kind}s/${name}?confirm=${confirm}`)]],
      done: () => location.assign(`#/${kind}s`),
    });
  return el("button", { click }, "Delete…");
}
