// Light or dark: the system's choice until the reader makes one.

import { h } from "./dom.js";

const root = document.documentElement;
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set();
const announce = () => listeners.forEach((listener) => listener());
systemDark.addEventListener("change", announce);

const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches);

/** Returns a function that stops listening. */
export function onThemeChange(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function themeButton(remember = () => {}) {
  const toggle = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    remember(root.dataset.theme);
    announce();
  };
  const button = h("button.quiet", { onclick: toggle, "data-key": "theme" });
  const label = () => (button.textContent = isDark() ? "Light" : "Dark");
  onThemeChange(label);
  label();
  return button;
}
