// Signs in, follows the page's stream, and posts orders. All markup comes from the server.

const KEY = "rollwright-key";
const RETRY_MS = 1000;
// The server writes at least every 6 s.
const SILENT_MS = 15000;
const RESULT_MS = 8000;

const byId = (id) => document.getElementById(id);
const [page, dialog] = [byId("page"), byId("confirm")];
const address = () => location.pathname + location.search;

/** Sets an element's text, and hides it if there is none. */
function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// Signing in

// Stands in for the storage, in a browser that refuses it.
let ownKey = null;

function key() {
  try {
    return localStorage.getItem(KEY) ?? ownKey;
  } catch {
    return ownKey;
  }
}

function request(path, options) {
  const headers = { authorization: `Bearer ${key()}` };
  // Under `no-referrer` some browsers send `Origin: null`.
  return fetch(path, { headers, credentials: "omit", referrerPolicy: "same-origin", ...options });
}

/** Chromium fails a request that it is about to send if an address of the machine changes, as when a container starts. */
const requestTwice = (path, options) => request(path, options).catch(() => request(path, options));

async function signIn() {
  const token = /^#sign-in=(.*)/.exec(location.hash)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", address());
  try {
    const answer = await requestTwice("/sign-in", { method: "POST", body: token });
    if (!answer.ok) return;
    ownKey = (await answer.json()).key;
    localStorage.setItem(KEY, ownKey);
  } catch {
    // The stream finds out what is wrong, and says so.
  }
}

function setLink(state, notice = "") {
  if (document.documentElement.dataset.link !== state) document.documentElement.dataset.link = state;
  say(byId("notice"), notice);
  byId("signed-out").hidden = state !== "signed-out";
}

function signOut() {
  dialog.close();
  page.replaceChildren();
  shown = null;
  document.title = "Sign in · Rollwright";
  setLink("signed-out");
}

// Following the stream

let following = new AbortController();
/** The address whose page is on show. */
let shown = null;
let liveAt = null;
/** What to do once the page of a new address has come. */
let onArrival = null;

/** `EventSource` cannot send the key. Returns false if that was refused. */
async function readStream(left) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENT_MS);
  let timer = watch();
  try {
    const answer = await requestTwice(`/live${address()}`, { signal: AbortSignal.any([left, silence.signal]) });
    if (answer.status === 401) return false;
    if (!answer.ok) throw new Error(answer.statusText);
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let unread = ""; ; ) {
      const { done, value } = await reader.read();
      if (done || left.aborted) return true;
      clearTimeout(timer);
      timer = watch();
      const events = (unread + value).split("\n\n");
      unread = events.pop();
      const latest = events.findLast((event) => event.startsWith("data:"));
      if (latest) show(JSON.parse(latest.slice("data:".length)));
      if (document.documentElement.dataset.link === "live") liveAt = new Date();
    }
  } finally {
    clearTimeout(timer);
  }
}

async function follow() {
  following.abort();
  following = new AbortController();
  const left = following.signal;
  while (!left.aborted) {
    try {
      if (!key() || !(await readStream(left))) return signOut();
    } catch {
      if (!left.aborted) setAway("The dashboard is not answering. Is “rollwright dashboard” still running?");
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function setAway(why) {
  const age = liveAt ? ` This page is as of ${liveAt.toLocaleTimeString()}, and goes on by itself.` : "";
  setLink("away", why + age);
}

function show({ title, body, away }) {
  if (!away || shown !== address()) {
    const next = document.createElement("template");
    next.innerHTML = body;
    document.title = title;
    redraw(next.content);
    shown = address();
    if (away) liveAt = null;
    onArrival?.();
    onArrival = null;
  }
  if (away) setAway(`The daemon is out of reach: ${away}.`);
  else setLink("live");
  // A hidden tab gives its connection back, since the browser has only six.
  if (document.hidden) following.abort();
}

// Drawing: nodes that stay are kept, and with them focus, selection and scroll.

const atEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 24;
const lastSeen = new WeakMap();

/** A new size wraps the lines anew, which moves their end although nobody has scrolled. */
function stayAtEnd() {
  for (const box of page.querySelectorAll("[data-follow]")) {
    const [size, last] = [`${box.clientWidth} ${box.clientHeight}`, lastSeen.get(box)];
    if (last?.atEnd && last.size !== size) box.scrollTop = box.scrollHeight;
    lastSeen.set(box, { size, atEnd: atEnd(box) });
  }
}

addEventListener("resize", stayAtEnd);
addEventListener("scroll", stayAtEnd, { capture: true });

function redraw(next) {
  stayAtEnd();
  const isRead = (box) => !atEnd(box) || isSelected(box);
  const read = shown === address() ? [...page.querySelectorAll("[data-follow]")].filter(isRead) : [];
  const focused = document.activeElement;
  morphChildren(page, next, read);
  for (const box of page.querySelectorAll("[data-follow]")) {
    if (!read.includes(box)) box.scrollTop = box.scrollHeight;
  }
  stayAtEnd();
  for (const grid of page.querySelectorAll("[data-grid]")) {
    setTabStop(grid, grid.contains(focused) ? focused : grid.querySelector(".cell"));
  }
  if (focused !== document.body && document.activeElement === document.body) refocus(focused);
  const news = [...page.querySelectorAll("[data-announce]")].map((each) => each.textContent).join(" ");
  if (byId("announce").textContent !== news) byId("announce").textContent = news;
  document.dispatchEvent(new Event("rollwright:page"));
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/** Focuses the element, or what took its place, or else the heading. */
function refocus(element) {
  const heir = element?.isConnected ? element : element?.id && byId(element.id);
  const target = heir || page.querySelector("h1");
  if (target && !heir) target.tabIndex = -1;
  target?.focus({ preventScroll: true });
}

/** Lines that are being read stay in their scroller, until it has this many. */
const MOST_LINES = 5000;

function morphChildren(parent, next, read) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unused = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!unused.has(keyOf(node))) unused.set(keyOf(node), []);
    unused.get(keyOf(node)).push(node);
  }
  const pairs = [...next.childNodes].map((wanted) => [unused.get(keyOf(wanted))?.pop(), wanted]);
  const isRead = read.some((box) => box === parent || box === parent.parentNode);
  const keepsLines = isRead && parent.childElementCount < MOST_LINES;
  const kept = new Set();
  for (const node of [...unused.values()].flat()) {
    if (keepsLines && node.id) kept.add(node);
    else node.remove();
  }
  let here = parent.firstChild;
  for (const [had, wanted] of pairs) {
    while (kept.has(here)) here = here.nextSibling;
    if (had && had === here) here = here.nextSibling;
    else parent.insertBefore(had ?? wanted, here);
    if (had) morph(had, wanted, read);
  }
}

function morph(node, next, read) {
  if (node.isEqualNode(next) && !node.querySelector?.("select")) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = next.data;
    return;
  }
  // Its list may be open.
  if (node.matches("select:focus") && shown === address()) return;
  const own = [...(node.dataset.keep?.split(" ") ?? []), node.matches("details") && "open"];
  if (node === document.activeElement) own.push("tabindex");
  for (const name of node.getAttributeNames()) {
    if (!next.hasAttribute(name) && !own.includes(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (node.getAttribute(name) !== value && !own.includes(name)) node.setAttribute(name, value);
  }
  const chosen = next.matches("select") && shown !== address() ? next.value : null;
  morphChildren(node, next, read);
  if (chosen !== null) node.value = chosen;
}

// Going from page to page

function go(url, { keepsPlace = false } = {}) {
  history.replaceState({ scrollY }, "");
  history.pushState(null, "", url);
  onArrival = () => {
    if (!keepsPlace) {
      scrollTo(0, 0);
      refocus(null);
    }
    if (url.hash) byId(url.hash.slice(1))?.scrollIntoView();
  };
  follow();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-order]");
  if (button) return ask(button);
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const url = new URL(link.getAttribute("href"), location.href);
  if (url.origin !== location.origin || (url.hash && url.pathname + url.search === address())) return;
  event.preventDefault();
  go(url);
});

document.addEventListener("submit", (event) => {
  if (!page.contains(event.target)) return;
  event.preventDefault();
  const url = new URL(event.target.getAttribute("action") ?? "", location.href);
  url.search = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
  go(url, { keepsPlace: true });
});

document.addEventListener("change", (event) => event.target.closest("form[data-auto]")?.requestSubmit());

addEventListener("popstate", async ({ state }) => {
  dialog.close();
  await signIn();
  if (shown !== address()) onArrival = () => scrollTo(0, state?.scrollY ?? 0);
  follow();
});

// Another tab has signed in.
addEventListener("storage", follow);
addEventListener("pagehide", () => following.abort());
addEventListener("pageshow", (event) => event.persisted && follow());
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return following.abort();
  if (document.documentElement.dataset.link === "live") setLink("connecting");
  follow();
});

// A grid of slots is one stop for Tab, and the arrows move within it.

function setTabStop(grid, cell) {
  for (const other of grid.querySelectorAll('.cell:not([tabindex="-1"])')) other.tabIndex = -1;
  if (cell) cell.tabIndex = 0;
}

document.addEventListener("keydown", (event) => {
  const grid = event.target.closest("[data-grid]");
  if (!grid || event.altKey || event.ctrlKey || event.metaKey) return;
  const cells = [...grid.querySelectorAll(".cell")];
  const at = cells.indexOf(event.target);
  const perRow = cells.filter((cell) => cell.offsetTop === cells[0].offsetTop).length;
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow, Home: -at, End: cells.length - 1 - at };
  if (at < 0 || !(event.key in moves)) return;
  event.preventDefault();
  const cell = cells[at + moves[event.key]] ?? event.target;
  setTabStop(grid, cell);
  cell.focus();
});

// Orders

/** The button that was pressed, with its order as it was then. */
let asked = null;
let resultTimer;

function ask(button) {
  const { order, title, text, ok } = button.dataset;
  asked = { button, order };
  byId("confirm-title").textContent = title;
  byId("confirm-text").textContent = text;
  byId("confirm-ok").textContent = ok;
  byId("confirm-ok").disabled = false;
  say(byId("confirm-error"), "");
  dialog.toggleAttribute("data-danger", "danger" in button.dataset);
  dialog.showModal();
  byId("confirm-cancel").focus();
}

async function post(order) {
  try {
    const answer = await request("/order", { method: "POST", body: order });
    const { message, hint } = await answer.json();
    return { ok: answer.ok, text: hint ? `${message}\n${hint}` : message };
  } catch {
    return { ok: false, text: "The dashboard did not answer. Look at the rollout before you try again." };
  }
}

byId("confirm-ok").addEventListener("click", async (event) => {
  event.preventDefault();
  const mine = asked;
  // It stays disabled after a refusal: the page may have changed since it was read.
  byId("confirm-cancel").focus();
  byId("confirm-ok").disabled = true;
  const { ok, text } = await post(mine.order);
  const isOpen = dialog.open && asked === mine;
  if (isOpen && !ok) return say(byId("confirm-error"), text);
  if (isOpen) dialog.close();
  say(byId("result"), text);
  clearTimeout(resultTimer);
  resultTimer = setTimeout(() => say(byId("result"), ""), RESULT_MS);
  follow();
});

byId("confirm-cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || refocus(asked.button));

history.scrollRestoration = "manual";
setLink("connecting");
signIn().then(follow);
