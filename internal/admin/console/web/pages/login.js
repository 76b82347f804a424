// Asks for a password or a token. A browser's certificate needs neither, and never gets here.

import { call, keepToken, messageOf } from "../api.js";
import { el } from "../dom.js";
import { brand, field, notice } from "../parts/basics.js";

/** @param {string} reason Why the last login ended, if one did. @param {() => void} loggedIn */
export function loginPage(reason, loggedIn) {
  const problem = el("div", { role: "alert", class: "stack" }, reason && notice("warn", reason));
  const user = el("input", { name: "user", required: true, autocomplete: "username", placeholder: "tenant/user", spellcheck: "false" });
  const password = el("input", { name: "password", type: "password", required: true, autocomplete: "current-password" });
  const token = el("input", { name: "token", type: "password", required: true, autocomplete: "off" });

  async function byPassword() {
    const pair = new TextEncoder().encode(`${user.value.trim()}:${password.value}`);
    return (await call("POST", "/session", { authorization: `Basic ${btoa(String.fromCharCode(...pair))}` })).token;
  }

  async function byToken() {
    const text = token.value.trim();
    if (!/^[!-~]+$/.test(text)) {
      throw new Error("that is not a token: paste it whole, as terrace token create printed it");
    }
    await call("GET", "/whoami", { authorization: `Bearer ${text}` });
    return text;
  }

  /** @param {() => Promise<string>} logIn @param {...Child} content */
  function form(logIn, ...content) {
    /** @param {Event} event */
    async function submit(event) {
      event.preventDefault();
      try {
        keepToken(await logIn());
        loggedIn();
      } catch (error) {
        problem.replaceChildren(notice("bad", messageOf(error)));
      }
    }
    return el("form", { class: "card stack", method: "post", submit }, ...content);
  }

  return el(
    "main",
    { class: "login stack" },
    brand(),
    el("h1", {}, "Log in"),
    problem,
    form(byPassword, field("User", user), field("Password", password), el("button", { class: "primary" }, "Log in with a password")),
    form(byToken, field("Token", token), el("button", {}, "Log in with a token")),
    el("p", { class: "detail" }, "An operator gets a token from", el("br"), el("code", {}, "terrace token create --operator NAME")),
  );
}
