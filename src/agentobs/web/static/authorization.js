// The approval key is kept only in memory: cookies are sent to every port of a host, and web storage is written to disk.
const dialog = document.getElementById("approval-dialog");
let approvalKey = "";

async function pairBrowser() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  const browserKey = crypto.getRandomValues(new Uint32Array(10)).join("-");
  const headers = { "X-Ticket": ticket, "X-Approval-Key": browserKey };
  if ((await fetch("/api/approvals/pair", { method: "POST", headers })).ok) approvalKey = browserKey;
}

function promptForCode(errorMessage) {
  const input = dialog.querySelector("input");
  dialog.querySelector("[role=alert]").textContent = errorMessage;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      resolve(dialog.returnValue && input.value);
      input.value = "";
    };
  });
}

const pairingPromise = pairBrowser().catch(() => {});

/** Return the message of the failed `response`, which is `null` if the request itself failed. */
export async function readErrorMessage(response) {
  if (!response) return "The server is not responding.";
  const { error } = await response.json().catch(() => ({}));
  return error ?? `The server returned status ${response.status}.`;
}

/** POST `body` to `url` with the approval key. Return `ok`, and an `errorMessage` that is empty if the user cancels. */
export async function postAuthorized(url, body) {
  await pairingPromise;
  let errorMessage = "";
  while ((approvalKey ||= await promptForCode(errorMessage))) {
    const headers = { "X-Approval-Key": approvalKey };
    const response = await fetch(url, { method: "POST", headers, body }).catch(() => null);
    if (response?.ok) return { ok: true, errorMessage: "" };
    errorMessage = await readErrorMessage(response);
    if (response?.status !== 403) return { ok: false, errorMessage };
    approvalKey = "";
  }
  return { ok: false, errorMessage: "" };
}
