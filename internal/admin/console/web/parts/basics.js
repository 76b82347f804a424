// The small pieces that pages are made of.

import { el } from "../dom.js";
import { percent, sentence } from "../format.js";

/** A quota or a disk is worth a look from here on. */
export const nearlyFull = 0.8;

export const brand = () => el("span", { class: "brand" }, el("img", { src: "/console/icon.svg", alt: "" }), "Terrace");

/**
 * @param {{title: string, trail?: [string, string][], subtitle?: Child, actions?: Child[], tabs?: Child}} head
 * @param {...Child} content
 */
export function page({ title, trail = [], subtitle, actions = [], tabs }, ...content) {
  const steps = trail.map(([name, href]) => el("a", { href }, name));
  const heading = el(
    "div",
    {},
    steps.length > 0 && el("nav", { class: "trail", "aria-label": "Above this page" }, ...steps),
    el("h1", { tabindex: -1 }, title),
    subtitle && el("p", { class: "muted" }, subtitle),
  );
  const head = el("div", { class: "head" }, heading, el("div", { class: "actions" }, ...actions));
  return el("div", { class: "stack" }, head, tabs, ...content);
}

/** @param {string} current @param {[string, string][]} all Names and addresses. */
export function tabs(current, all) {
  const links = all.map(([name, href]) => el("a", { href, "aria-current": name === current ? "page" : "false" }, name));
  return el("nav", { class: "tabs", "aria-label": "Views" }, ...links);
}

/** @param {string} title @param {...Child} content */
export const card = (title, ...content) => el("section", { class: "card" }, el("h2", {}, title), ...content);

/** Each tone has a shape as well as a colour. @param {Tone} tone @param {string} text */
export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);

/** @param {Tone} tone @param {string} text */
export const notice = (tone, text) => el("p", { class: `notice ${tone}` }, ...withCode(sentence(text)));

/** The API marks commands and keys with backquotes. @param {string} text */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? el("code", {}, part) : part));

/** @param {string[] | undefined} texts */
export const warnings = (texts) => (texts ?? []).map((text) => notice("warn", text));

/** Isolates what a user wrote, so that its writing direction does not spill. @param {string} text */
export const literal = (text) => el("bdi", { class: "literal" }, text);

/** @param {string} href @param {Child} text */
export const link = (href, text) => el("a", { href }, text);

/** @param {Child} main @param {Child} detail */
export const withDetail = (main, detail) => el("div", {}, main, detail && el("div", { class: "detail" }, detail));

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => el("label", { class: "field" }, el("span", {}, label), control);

/** @param {...[string, Child]} figures Names and values. */
export function stats(...figures) {
  const each = figures.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)));
  return el("dl", { class: "stats card" }, ...each);
}

/** @param {number} ratio @param {number} [full] From where it is bad. @returns {Tone} */
export function toneOf(ratio, full = 1) {
  if (ratio >= full) {
    return "bad";
  }
  return ratio >= nearlyFull ? "warn" : "plain";
}

/** A bar beside its figure. @param {number} ratio @param {Tone} tone @param {string} [text] */
export function meter(ratio, tone, text = percent(ratio)) {
  const filled = el("span");
  filled.style.width = ratio > 0 ? `max(2px, ${Math.min(ratio, 1) * 100}%)` : "0";
  return el("span", { class: `meter ${tone}` }, el("span", { class: "track" }, filled), el("span", {}, text));
}
