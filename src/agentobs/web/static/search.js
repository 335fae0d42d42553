import { navigateTo } from "./navigation.js";

const searchDialog = document.getElementById("search-dialog"); // Absent on a team server.
const input = searchDialog?.querySelector("input");
const resultList = searchDialog?.querySelector(".search-results");
let latestRequestId = 0;
let debounceTimer;

export function openSearch() {
  if (!searchDialog.open) searchDialog.showModal();
  input.select();
  runSearch();
}

async function runSearch() {
  const requestId = ++latestRequestId;
  const response = await fetch(`/search?${new URLSearchParams({ q: input.value, part: "hits" })}`).catch(() => null);
  const text = await response?.text();
  if (requestId !== latestRequestId) return;
  if (response?.ok) resultList.innerHTML = text;
  else resultList.textContent = "Search is currently unavailable.";
  resultList.querySelector("a")?.classList.add("selected");
}

input?.addEventListener("input", () => {
  resultList.querySelector(".selected")?.classList.remove("selected");
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(runSearch, 80);
});

input?.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return searchDialog.close();
  const indexDelta = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = [...resultList.querySelectorAll("a")];
  if (!indexDelta || !rows.length) return;
  event.preventDefault();
  const currentIndex = rows.findIndex((row) => row.matches(".selected"));
  const nextRow = rows.at((currentIndex + indexDelta) % rows.length);
  rows[currentIndex]?.classList.remove("selected");
  nextRow.classList.add("selected");
  nextRow.scrollIntoView({ block: "nearest" });
});

input?.form.addEventListener("submit", (event) => {
  event.preventDefault();
  navigateTo(resultList.querySelector(".selected")?.href ?? `/search?${new URLSearchParams({ q: input.value })}`);
});
