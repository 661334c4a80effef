// Keeps the page live: fetches it again each second, and changes only what differs, so that scrolling,
// selected text and open findings stay as they are.
"use strict";

const PAUSE_MS = 1000;
// A frozen server keeps a request waiting, so the page says so long before it gives that request up.
const SILENCE_MS = 3000;
const PATIENCE_MS = 60000;

let answeredAt = new Date();
let isSignedOut = false;
let request = new AbortController();
let nextRefresh = 0;

/**
 * @param {Node | null} shown
 * @param {Node} fresh
 * @returns {boolean}
 */
function isSamePlace(shown, fresh) {
  if (shown instanceof Element && fresh instanceof Element) {
    return shown.tagName === fresh.tagName && shown.id === fresh.id;
  }
  return shown?.nodeType === fresh.nodeType;
}

/**
 * Makes `shown` look like `fresh`, whose children it may take.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 * @returns {void}
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof HTMLElement && fresh instanceof HTMLElement)) return shown.replaceWith(fresh);

  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const children = [...fresh.childNodes];
  children.forEach((child, place) => {
    const match = [...shown.childNodes].slice(place).find((old) => isSamePlace(old, child));
    const occupant = shown.childNodes[place] ?? null;
    if (match !== occupant) shown.insertBefore(match ?? child, occupant);
    if (match) update(match, child);
  });
  [...shown.childNodes].slice(children.length).forEach((old) => old.remove());
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} state
 * @param {string} alarm Stays in view wherever the page is scrolled. It is empty while the page is live.
 * @returns {void}
 */
function showLink(state, alarm) {
  if (byId("link").textContent !== state) byId("link").textContent = state;
  if (byId("alarm").textContent !== alarm) byId("alarm").textContent = alarm;
  byId("link").className = `badge ${alarm ? "bad" : "good"}`;
  document.body.classList.toggle("outdated", alarm !== "");
}

/**
 * @param {string} state
 * @param {string} sentence
 * @returns {void}
 */
function showTrouble(state, sentence) {
  const isToday = answeredAt.toDateString() === new Date().toDateString();
  const time = isToday ? answeredAt.toLocaleTimeString() : answeredAt.toLocaleString();
  showLink(state, `${sentence} Its last answer was at ${time}, and these figures are from then.`);
}

/** @returns {void} */
function showSilence() {
  showTrouble("No answer", "The server does not answer.");
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
async function fetchPage(signal) {
  // Not `href`, which may hold a password that fetch would refuse.
  const url = new URL(location.origin + location.pathname + location.search);
  url.searchParams.set("width", String(document.querySelector(".chart")?.clientWidth));
  const response = await fetch(url, { signal });
  // Each further request would bring the browser's password prompt back.
  isSignedOut = response.status === 401;
  if (isSignedOut) return showTrouble("Signed out", "The server wants a password: reload the page to give it.");
  if (!response.ok) return showTrouble("Refused", `The server answers with status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of ["nav", "main"]) {
    update(/** @type {Element} */ (document.querySelector(part)), /** @type {Element} */ (page.querySelector(part)));
  }
  answeredAt = new Date();
  showLink("Live", "");
}

/**
 * Fetches the page now, in place of any request under way, and then each second.
 * @returns {Promise<void>}
 */
async function refresh() {
  clearTimeout(nextRefresh);
  request.abort();
  const own = (request = new AbortController());
  if (!document.hidden && !isSignedOut) {
    const silence = setTimeout(showSilence, SILENCE_MS);
    await fetchPage(AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)])).catch(() => {
      if (!own.signal.aborted) showSilence();
    });
    clearTimeout(silence);
  }
  if (!own.signal.aborted) nextRefresh = setTimeout(refresh, PAUSE_MS);
}

/**
 * @param {string} search
 * @returns {Promise<void>}
 */
function showView(search) {
  history.replaceState(null, "", search || location.pathname);
  return refresh();
}

// Every link leads to another view of this page.
document.addEventListener("click", async (event) => {
  const link = /** @type {Element} */ (event.target).closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const opensSource = link.closest(".name") !== null;
  await showView(link.search);
  if (opensSource) byId("opened")?.scrollIntoView({ block: "nearest" });
});

document.addEventListener("input", (event) => {
  const search = new URLSearchParams(location.search);
  search.set("filter", /** @type {HTMLInputElement} */ (event.target).value);
  showView(`?${search}`);
});

refresh();
