// Tooltips for the pointer and the arrow keys. `data-tooltip` is a heading, then one "name<TAB>value" line per value.
import { navigateTo, delegateEvent } from "./navigation.js";

const tooltip = document.getElementById("tooltip");
let highlightedElement;

function showTooltip(element) {
  if (element === highlightedElement) return;
  highlightedElement?.classList.remove("highlighted");
  highlightedElement = element;
  tooltip.hidden = !element;
  if (!element) return;
  element.classList.add("highlighted");
  const parts = element.dataset.tooltip.split(/[\n\t]/);
  tooltip.replaceChildren(
    ...parts.map((textContent) => Object.assign(document.createElement("span"), { textContent })),
  );
  const bounds = element.getBoundingClientRect();
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const besideLeft = bounds.right + width + 16 < innerWidth ? bounds.right + 8 : bounds.left - width - 8;
  const aboveTop = bounds.top > height + 12 ? bounds.top - height - 6 : bounds.bottom + 6;
  const [left, top] =
    bounds.height > 80 ? [besideLeft, bounds.top] : [bounds.left + bounds.width / 2 - width / 2, aboveTop];
  tooltip.style.left = `${Math.max(Math.min(left, innerWidth - width - 8), 8)}px`;
  tooltip.style.top = `${Math.max(top, 8)}px`;
}

document.addEventListener("pointerover", ({ target }) => showTooltip(target.closest("[data-tooltip]")));
delegateEvent(
  "focusin",
  "a, summary",
  (element) => element.matches(":focus-visible") && showTooltip(element.querySelector("[data-tooltip]")),
);
for (const type of ["focusout", "scroll"]) document.addEventListener(type, () => showTooltip(null));

// After a refresh, the tooltip of the same chart item shows the new figures.
const listChartItems = () => [...document.querySelectorAll("[data-chart] [data-tooltip]")];
let highlightedIndex = -1;
document.addEventListener("pagereplacing", ({ detail: { isRefresh } }) => {
  highlightedIndex = isRefresh ? listChartItems().indexOf(highlightedElement) : -1;
});
document.addEventListener("pagereplaced", () => showTooltip(listChartItems()[highlightedIndex] ?? null));
document.documentElement.addEventListener(
  "pointerleave",
  ({ pointerType }) => pointerType === "mouse" && showTooltip(null),
);

delegateEvent("keydown", "[data-chart]", (chart, event) => {
  const items = [...chart.querySelectorAll("[data-tooltip]")];
  const currentIndex = items.indexOf(highlightedElement);
  const columnStride = chart.matches(".calendar") ? 7 : 1;
  const indexDelta = {
    ArrowLeft: -columnStride,
    ArrowRight: columnStride,
    ...(columnStride > 1 && { ArrowUp: -1, ArrowDown: 1 }),
  }[event.key];
  if (indexDelta) {
    event.preventDefault();
    showTooltip(
      currentIndex < 0 ? items.at(indexDelta > 0 ? 0 : -1) : (items[currentIndex + indexDelta] ?? highlightedElement),
    );
  } else if (event.key === "Enter" && currentIndex >= 0 && highlightedElement.dataset.href) {
    navigateTo(highlightedElement.dataset.href);
  } else if (event.key === "Escape") {
    showTooltip(null);
  }
});
