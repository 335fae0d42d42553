import { postAuthorized } from "./authorization.js";
import { delegateEvent, refreshPage } from "./navigation.js";

// Cards move when the page is refreshed, so a click just afterwards may have been aimed at another call.
const CLICK_DELAY_MS = 800;
let isAnswering = false;

delegateEvent("click", "[data-verdict]", async (button, { detail: clickCount }) => {
  if (isAnswering || clickCount > 1) return;
  isAnswering = true;
  try {
    const { ok, errorMessage } = await postAuthorized(`/api/approvals/${button.dataset.verdict}`);
    button.parentElement.querySelector("[role=alert]").textContent = errorMessage;
    if (!ok) return;
    await refreshPage().catch(() => {});
    document.dispatchEvent(new Event("ledgerchanged"));
  } finally {
    isAnswering = false;
  }
});

document.addEventListener("pagereplaced", ({ detail: { isRefresh } }) => {
  for (const button of isRefresh ? document.querySelectorAll("[data-verdict]") : []) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), CLICK_DELAY_MS);
  }
});
