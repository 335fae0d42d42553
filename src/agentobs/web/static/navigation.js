// Client-side navigation: replacing the page content is faster than a reload and preserves in-memory state.
const FOCUSABLE_SELECTOR = "a[href], button, select, input, summary, [tabindex]";
const getCurrentPath = () => location.pathname + location.search;
let latestRequestId = 0;
let requestedRefreshCount = 0;
let renderedPath = getCurrentPath();
let renderedHtml = document.getElementById("main").innerHTML;

export function delegateEvent(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handler(element, event);
  });
}

/** Call `fetch`. If the credentials are no longer valid, reload the page, so that the server asks for new ones. */
export async function fetchSignedIn(url, options) {
  const response = await fetch(url, options);
  if (response.status === 401 || response.redirected) location.reload();
  return response;
}

/** Return a function that moves the focus to the counterpart of the focused element in the next page. */
function captureFocus(isSamePage) {
  const { activeElement } = document;
  const listSimilarElements = () =>
    [...document.querySelectorAll(FOCUSABLE_SELECTOR)].filter((element) => getFocusKey(element) === focusKey);
  const focusKey = getFocusKey(activeElement);
  const index = listSimilarElements().indexOf(activeElement);
  return () => {
    if (document.activeElement !== document.body) return;
    const target = isSamePage ? listSimilarElements()[index] : document.getElementById("main");
    // Never focus a verdict button: a key press could answer a call that the user has not read.
    if (!target?.matches("[data-verdict]")) target?.focus({ preventScroll: true });
  };
}

/** Return a string that identifies `element` across renderings of a page. */
function getFocusKey(element) {
  const rowKey = element.matches("[data-row]") && (element.href ?? element.parentElement.id);
  const name = element.getAttribute("name") ?? element.getAttribute("aria-label") ?? element.textContent;
  return `${element.tagName} ${rowKey || element.id || name}`;
}

/** Fetch and render the current URL, and return whether it was rendered. A refresh first calls `shouldApply`. */
async function loadPage(isRefresh = false, shouldApply = () => true) {
  const requestId = ++latestRequestId;
  const response = await fetchSignedIn(getCurrentPath(), { headers: isRefresh ? { "X-Whole-Page": "1" } : {} });
  if (isRefresh && !response.ok) throw new Error("the page request failed", { cause: response });
  const nextDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  if (requestId !== latestRequestId) return false;
  const [previousMain, nextMain] = [document, nextDocument].map((source) => source.getElementById("main"));
  if (!nextMain) throw new Error("the response has no #main element");
  if (isRefresh && nextMain.innerHTML === renderedHtml) {
    previousMain.dataset.version = nextMain.dataset.version;
    return false;
  }
  if (!shouldApply()) return false;
  const restoreFocus = captureFocus(renderedPath.split("?")[0] === location.pathname);
  [renderedPath, renderedHtml] = [getCurrentPath(), nextMain.innerHTML];
  document.dispatchEvent(new CustomEvent("pagereplacing", { detail: { isRefresh } }));
  nextDocument.getElementById("pending-count")?.replaceWith(document.getElementById("pending-count") ?? "");
  const navScrollLeft = document.getElementById("nav").scrollLeft;
  // A team server has no search link.
  for (const id of ["brand", "search-link", "nav", "main"])
    document.getElementById(id)?.replaceWith(nextDocument.getElementById(id));
  document.getElementById("nav").scrollLeft = navScrollLeft;
  document.title = nextDocument.title;
  restoreFocus();
  document.dispatchEvent(new CustomEvent("pagereplaced", { detail: { isRefresh } }));
  return true;
}

/** Render the current URL again if its content has changed and `shouldApply` then returns true. */
export async function refreshPage(shouldApply) {
  // A conditional refresh must not supersede one that the user asked for.
  if (document.querySelector("main[aria-busy]") || (shouldApply && requestedRefreshCount)) return;
  const increment = shouldApply ? 0 : 1;
  requestedRefreshCount += increment;
  await loadPage(true, shouldApply).finally(() => (requestedRefreshCount -= increment));
}

async function visitPage(scrollTop) {
  document.getElementById("main").setAttribute("aria-busy", "true");
  try {
    if (await loadPage()) restoreViewport(scrollTop);
  } catch {
    location.reload();
  }
}

function restoreViewport(scrollTop) {
  const target = document.getElementById(location.hash.slice(1));
  if (target) target.scrollIntoView();
  else if (scrollTop !== null) scrollTo(0, scrollTop);
  target?.querySelector("summary")?.focus({ preventScroll: true });
  // A long text scrolls inside its step, so the step being visible is not enough.
  const marks = [...(target?.querySelectorAll("mark[data-score]") ?? [])];
  marks.sort((first, second) => second.dataset.score - first.dataset.score)[0]?.scrollIntoView({ block: "center" });
  const nav = document.getElementById("nav");
  nav.scrollLeft = (nav.querySelector("[aria-current]")?.offsetLeft ?? 0) - nav.clientWidth / 3;
  if (document.querySelector("main[data-pending]")) refreshPage().catch(() => {}); // Polling retries it.
}

export function navigateTo(url) {
  history.replaceState({ scrollTop: scrollY }, "");
  history.pushState(null, "", url);
  document.querySelector("dialog[open]")?.close();
  return visitPage(0);
}

delegateEvent("click", "a[href]:not([data-action], [href^='#']), [data-href]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigateTo(link.dataset.href ?? link.href);
});

delegateEvent("submit", "main form:not([data-post])", (form, event) => {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (query.has("range")) for (const name of ["days", "since", "until"]) query.delete(name);
  navigateTo(location.pathname + (query.size ? `?${query}` : ""));
});

delegateEvent("change", "main form:not([data-post]) :is(select, [type=checkbox])", (control) =>
  control.form.requestSubmit(),
);

addEventListener("popstate", ({ state }) => getCurrentPath() !== renderedPath && visitPage(state?.scrollTop ?? 0));

restoreViewport(null);
