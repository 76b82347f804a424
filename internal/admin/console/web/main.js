// Finds out who is there, and shows the page that the address names.

import { call, hasToken, keepToken, messageOf, Refusal } from "./api.js";
import { el } from "./dom.js";
import { loginPage } from "./pages/login.js";
import { notice } from "./parts/basics.js";
import { pageAt } from "./routes.js";
import { shell } from "./shell.js";
import { applyTheme } from "./theme.js";

/** Ends what the page on view is doing. */
let leaving = new AbortController();
/** @type {{who: API.Caller, frame: ReturnType<typeof shell>} | undefined} */
let visit;

function showPage() {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.close();
  }
  if (visit) {
    const { section, content } = pageAt(location.hash, visit.who, leaving.signal);
    visit.frame.show(section, content);
  }
}

/** @param {string} reason */
function showLogin(reason) {
  visit = undefined;
  keepToken("");
  showPage();
  document.title = "Log in · Terrace";
  document.body.replaceChildren(loginPage(reason, start));
  document.querySelector("input")?.focus();
}

async function logOut() {
  await call("DELETE", "/session").catch(() => {}); // The token is forgotten all the same.
  history.replaceState(null, "", "/");
  showLogin("");
}

async function start() {
  try {
    /** @type {API.Caller} */
    const who = await call("GET", "/whoami");
    visit = { who, frame: shell(who, hasToken() ? logOut : undefined) };
    document.body.replaceChildren(visit.frame.element);
    showPage();
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      showLogin(hasToken() ? error.message : "");
    } else {
      const retry = el("button", { click: start }, "Try again");
      document.body.replaceChildren(el("main", { class: "login" }, notice("bad", messageOf(error)), retry));
    }
  }
}

addEventListener("hashchange", () => {
  showPage();
  visit?.frame.focusPage();
});
addEventListener("loggedout", () => visit && showLogin("your login has ended: log in again"));
applyTheme();
start();
