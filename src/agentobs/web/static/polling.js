// Polling /api/status triggers imports on the server, so a hidden tab does not poll.
import { readErrorMessage } from "./authorization.js";
import { fetchSignedIn, refreshPage } from "./navigation.js";

const PHASE_LABELS = { importing: "Importing new history", indexing: "Building the search index" };
const STATUS_TIMEOUT_MS = 15_000;
const notice = document.getElementById("progress");
const staleNotice = document.getElementById("stale-notice");
let pollTimer;
let dismissedText = "";
let lastCurrentDate = new Date();

function showNotice(text, fraction) {
  notice.hidden = !text || text === dismissedText;
  notice.firstChild.textContent = text;
  notice.lastChild.hidden = fraction === undefined;
  notice.lastChild.value = fraction ?? 0;
}

/** Mark the page as out of date because of `reason`, or as current if it is empty. */
function setStaleReason(reason) {
  if (!reason) lastCurrentDate = new Date();
  staleNotice.hidden = !reason;
  staleNotice.firstChild.textContent = `Out of date since ${lastCurrentDate.toLocaleTimeString()}. ${reason}`;
  document.body.toggleAttribute("data-stale", Boolean(reason));
}

/** Return why replacing the page would interrupt the user, or an empty string. */
function getPauseReason() {
  const main = document.getElementById("main");
  if (document.querySelector("dialog[open]")) return "Updates are paused while a dialog is open.";
  // These buttons act at once, so they must not move while they are aimed at.
  if (main.querySelector(":is([data-verdict], button[data-post]):is(:hover, :focus)"))
    return "Updates are paused while a button has the pointer or the focus.";
  if (main.querySelector("input:focus:not([type=checkbox]), select:focus:hover"))
    return "Updates are paused while you edit a filter.";
  return getSelection().isCollapsed ? "" : "Updates are paused while text is selected.";
}

async function pollStatus() {
  clearTimeout(pollTimer);
  if (document.hidden) return;
  let delayMs = 3000;
  try {
    const response = await fetchSignedIn("/api/status", { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) });
    if (!response.ok) throw new Error("the status request failed", { cause: response });
    const { version, pendingApprovals, progress, rounds } = await response.json();
    const pendingBadge = document.getElementById("pending-count");
    if (pendingBadge) Object.assign(pendingBadge, { hidden: !pendingApprovals, textContent: pendingApprovals });
    const phase = PHASE_LABELS[progress?.phase];
    const fraction = phase && progress.done / (progress.total || 1);
    showNotice(phase ? `${phase}: ${Math.floor(fraction * 100)}%` : (progress?.problems.join(" ") ?? ""), fraction);
    if (phase || rounds === 0) delayMs = 1000;
    const { dataset } = document.getElementById("main");
    const mayBeStale = version !== dataset.version || "pending" in dataset || /[?&]range=\d+m/.test(location.search);
    let pauseReason = "";
    if (mayBeStale && dataset.refresh !== "never") await refreshPage(() => !(pauseReason = getPauseReason()));
    setStaleReason(pauseReason);
  } catch (error) {
    setStaleReason(await readErrorMessage(error.cause instanceof Response ? error.cause : null));
  }
  clearTimeout(pollTimer);
  pollTimer = setTimeout(pollStatus, delayMs);
}

function updateCountdowns() {
  for (const element of document.hidden ? [] : document.querySelectorAll("[data-countdown]")) {
    const seconds = Math.max(Math.round((Date.parse(element.dateTime) - Date.now()) / 1000), 0);
    if (seconds < 3600) element.textContent = `${Math.floor(seconds / 60)}m ${String(seconds % 60).padStart(2, "0")}s`;
  }
}

notice.addEventListener("click", () => showNotice((dismissedText = notice.firstChild.textContent)));
staleNotice.querySelector("button").addEventListener("click", () => refreshPage().then(pollStatus, pollStatus));
document.addEventListener("visibilitychange", pollStatus);
document.addEventListener("ledgerchanged", pollStatus);
document.addEventListener("pagereplaced", () => {
  setStaleReason("");
  updateCountdowns();
});
setInterval(updateCountdowns, 1000);
updateCountdowns();
pollStatus();
