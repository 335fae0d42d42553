// A button with `data-fields` (JSON) either opens the budget form with those values, or posts them to `data-post`.
import { postAuthorized } from "./authorization.js";
import { delegateEvent, refreshPage } from "./navigation.js";

async function submitChange(url, fields, errorElement) {
  const { ok, errorMessage } = await postAuthorized(url, new URLSearchParams(fields));
  errorElement.textContent = errorMessage;
  if (!ok) return;
  document.querySelector("main dialog[open]")?.close();
  await refreshPage().catch(() => {});
}

function openForm(dialog, { fields, heading }, isNew) {
  const form = dialog.querySelector("form");
  form.reset();
  for (const input of form.querySelectorAll("[type=hidden]")) input.value = "";
  for (const [name, value] of Object.entries(JSON.parse(fields))) form.elements[name].value = value;
  form.querySelector("h2").textContent = heading;
  form.querySelector("[role=alert]").textContent = "";
  // The other fields identify a budget, so changing one would add a budget instead.
  for (const element of form.querySelectorAll("[data-only-new]")) element.hidden = !isNew;
  dialog.showModal();
}

delegateEvent("click", "button[data-fields]", ({ dataset }, { detail: clickCount }) => {
  if (clickCount > 1) return;
  if (dataset.dialog) return openForm(document.getElementById(dataset.dialog), dataset, "new" in dataset);
  submitChange(dataset.post, JSON.parse(dataset.fields), document.getElementById("change-error"));
});

delegateEvent("submit", "form[data-post]", (form, event) => {
  if (event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  submitChange(form.dataset.post, new FormData(form), form.querySelector("[role=alert]"));
});
