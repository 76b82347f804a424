// The frame around every page: navigation, who is logged in, and the outcome of the last change.

import { el } from "./dom.js";
import { brand } from "./parts/basics.js";
import { outcomes } from "./parts/change.js";
import { sectionsFor } from "./routes.js";
import { themePicker } from "./theme.js";

/** @param {API.Caller} who @param {(() => void) | undefined} logOut Undefined for a certificate, or with no login. */
export function shell(who, logOut) {
  const main = el("main");
  const links = sectionsFor(who).map(({ name, href }) => el("a", { href }, name));
  const focusPage = () => main.querySelector("h1")?.focus({ preventScroll: true });
  const account = el(
    "div",
    { class: "account" },
    el("span", { class: "who" }, who.method ? who.name : "No login required"),
    themePicker(),
    logOut && el("button", { click: logOut }, "Log out"),
  );
  const skip = el("button", { class: "skip", click: focusPage }, "Skip to the page");
  const bar = el("header", { class: "bar" }, skip, brand(), el("nav", { "aria-label": "Sections" }, ...links), account);
  outcomes.replaceChildren();
  return {
    element: el("div", {}, bar, main, outcomes),
    focusPage,
    /** @param {string} section @param {Node} content */
    show(section, content) {
      for (const link of links) {
        link.setAttribute("aria-current", link.textContent === section ? "page" : "false");
      }
      main.replaceChildren(content);
      document.title = `${main.querySelector("h1")?.textContent} · Terrace`;
      scrollTo(0, 0);
    },
  };
}
