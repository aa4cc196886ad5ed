// A control's aria-keyshortcuts attribute is its binding.
import { byId } from "./page.js";

const TYPES_TEXT = "input:not([type=range]), select, textarea";

export function isShortcut(event) {
  const isModified = event.ctrlKey || event.metaKey || event.altKey;
  return !isModified && !localStorage.keysOff && !event.target.closest(`${TYPES_TEXT}, dialog`);
}

function step(by) {
  const stops = [...document.querySelectorAll("[data-step]")].filter((stop) => stop.offsetParent);
  stops[Math.max(0, stops.indexOf(document.activeElement) + by)]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches(TYPES_TEXT)) event.target.blur();
  if (!isShortcut(event)) return;
  const key = event.key.toUpperCase();
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]:not([hidden])`);
  if (key === "J" || key === "K") step(key === "J" ? 1 : -1);
  if (!control || event.repeat) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

byId("show-keys").addEventListener("click", () => byId("keys").showModal());
byId("use-keys").checked = !localStorage.keysOff;
byId("use-keys").addEventListener("change", ({ target }) => (localStorage.keysOff = target.checked ? "" : "yes"));
