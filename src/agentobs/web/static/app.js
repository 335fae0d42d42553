import "./approvals.js";
import "./budgets.js";
import "./polling.js";
import "./steps.js";
import "./tooltips.js";
import { navigateTo, delegateEvent } from "./navigation.js";
import { openSearch } from "./search.js";

const actionsByName = {
  search: document.getElementById("search-dialog") && openSearch,
  shortcuts: () => document.getElementById("shortcuts-dialog").showModal(),
  theme: () => {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
  },
};

function moveRowFocus(indexDelta) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  rows[Math.max(rows.indexOf(document.activeElement) + indexDelta, 0)]?.focus();
}

function followPageLink(rel) {
  const link = document.querySelector(`main a[rel=${rel}]`);
  if (link) navigateTo(link.href);
}

const actionsByKey = {
  "/": actionsByName.search,
  "?": actionsByName.shortcuts,
  t: actionsByName.theme,
  j: () => moveRowFocus(1),
  k: () => moveRowFocus(-1),
  "[": () => followPageLink("prev"),
  "]": () => followPageLink("next"),
};

delegateEvent("click", "[data-action]", (element, event) => {
  event.preventDefault();
  actionsByName[element.dataset.action]();
});

delegateEvent("click", "dialog", (dialog, { target, clientX: x, clientY: y }) => {
  const bounds = dialog.getBoundingClientRect();
  if (target === dialog && (x < bounds.left || x > bounds.right || y < bounds.top || y > bounds.bottom)) dialog.close();
});

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey;
  const isTyping = event.target.closest("input, select, textarea, dialog[open]");
  const action = hasModifier
    ? event.key.toLowerCase() === "k" && actionsByName.search
    : !isTyping && actionsByKey[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
