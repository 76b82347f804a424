// A part of a page that loads by itself, so that one slow answer holds up no other.

import { messageOf } from "../api.js";
import { el, replace } from "../dom.js";
import { clock } from "../format.js";
import { notice } from "./basics.js";

export const often = 5000;
/** For answers that make the cluster work. */
export const seldom = 30_000;

/**
 * Loads and draws at once, after each change, and at an interval while the tab is in view. After a
 * failure it keeps what it had, and says how old that is.
 * @template T
 * @param {Pick<View, "signal">} view
 * @param {{load: () => Promise<T>, draw: (data: T) => Child[], failed?: () => void, everyMs?: number}} options
 */
export function live({ signal }, { load, draw, failed, everyMs }) {
  const problem = el("div", { role: "alert", class: "stack" });
  const content = el("div", { class: "stack" });
  const element = el("div", { class: "stack live", "aria-busy": "true" }, problem, content);
  let [timer, latest, loadedAt, drawnAt, shown] = [0, 0, 0, 0, ""];

  /** @param {T} data */
  function show(data) {
    const text = JSON.stringify(data);
    // Drawing again would take a selection from someone who is copying, so that waits a while.
    const copying = Date.now() - drawnAt < seldom && !getSelection()?.isCollapsed && getSelection()?.containsNode(content, true);
    if (text !== shown && !copying) {
      replace(content, ...draw(data));
      [shown, drawnAt] = [text, Date.now()];
    }
    loadedAt = Date.now();
    problem.replaceChildren();
  }

  /** @param {unknown} error */
  function fail(error) {
    const message = notice("bad", messageOf(error) + (loadedAt ? `. What is shown is from ${clock(loadedAt)} UTC.` : ""));
    if (message.textContent !== problem.textContent) {
      problem.replaceChildren(message);
    }
    shown = "";
    failed?.();
  }

  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    const current = () => turn === latest && !signal.aborted;
    await load()
      .then((data) => current() && show(data))
      .catch((error) => current() && fail(error));
    if (current()) {
      element.removeAttribute("aria-busy");
      timer = everyMs ? setTimeout(() => document.hidden || refresh(), everyMs) : 0;
    }
  }

  addEventListener("changed", refresh, { signal });
  document.addEventListener("visibilitychange", () => everyMs && !document.hidden && refresh(), { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  refresh();
  return element;
}

/** Has every part of the page load again. */
export const reload = () => dispatchEvent(new Event("changed"));

export const reloadButton = () => el("button", { click: reload }, "Refresh");
