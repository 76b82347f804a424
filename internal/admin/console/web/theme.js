// Light, dark, or as the system is. The choice is kept in this browser.

import { el } from "./dom.js";

const key = "terrace.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(key) ?? "system";
}

export function themePicker() {
  const options = ["System", "Light", "Dark"].map((name) => el("option", { value: name.toLowerCase() }, name));
  const picker = el("select", { name: "theme" }, ...options);
  picker.value = document.documentElement.dataset.theme ?? "system";
  picker.addEventListener("change", () => {
    localStorage.setItem(key, picker.value);
    applyTheme();
  });
  return el("label", { class: "inline" }, "Theme", picker);
}
