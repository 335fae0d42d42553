// A step's full text is fetched when it is opened.
import { delegateEvent, fetchSignedIn } from "./navigation.js";

async function loadStepBody(body, url) {
  const response = await fetchSignedIn(url).catch(() => null);
  if (response?.ok) body.innerHTML = await response.text();
  else body.textContent = "This step could not be loaded. Reload the page.";
}

document.addEventListener(
  "toggle",
  ({ target: step }) => {
    const body = step.matches(".step[open]") && step.querySelector(".step-body");
    if (body && !body.children.length) {
      loadStepBody(body, `${step.closest("[data-steps]").dataset.steps}&step=${step.id.slice("step-".length)}`);
    }
  },
  true,
);

delegateEvent("click", "[data-part]", async (button) => {
  const body = button.closest(".step-body");
  await loadStepBody(body, button.dataset.part);
  body.querySelector("[data-part]")?.focus({ preventScroll: true });
});

// A refresh keeps the open steps, their scroll positions and, at the end of the timeline, follows new steps.
let openSteps = [];
let isAtEnd = false;

document.addEventListener("pagereplacing", ({ detail: { isRefresh } }) => {
  const timeline = isRefresh ? document.querySelector(".timeline") : null;
  isAtEnd = Boolean(timeline) && scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 4;
  openSteps = [...(timeline?.querySelectorAll(".step[open]") ?? [])].map((step) => ({
    step,
    scrollPositions: [...step.querySelectorAll("pre")].map((element) => [element, element.scrollTop]),
  }));
});

document.addEventListener("pagereplaced", () => {
  for (const { step, scrollPositions } of openSteps) {
    const nextStep = document.getElementById(step.id);
    if (!nextStep) continue;
    if (nextStep.firstElementChild.isEqualNode(step.firstElementChild)) {
      nextStep.lastElementChild.replaceWith(step.lastElementChild);
    }
    nextStep.open = true;
    for (const [element, scrollTop] of scrollPositions) element.scrollTop = scrollTop;
  }
  if (isAtEnd) scrollTo(0, document.documentElement.scrollHeight);
});
