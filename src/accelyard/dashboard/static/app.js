// Every page works without this. It adds the theme switch, arrow keys on the map, refreshing, and
// a guard against double clicks.
"use strict";

const REFRESH_MS = 15000;
// A page that waits for work to end refreshes this often.
const OFTEN_MS = 3000;
const DOUBLE_CLICK_MS = 1000;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);

root.classList.add("scripted");
if (localStorage.theme) root.dataset.theme = localStorage.theme;
// The timeline's days begin at the reader's midnight.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `accelyard_zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = chosen;
  localStorage.theme = chosen === system ? "" : chosen;
}

// Changes the page in place, so that scroll, focus and whatever is being typed all stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old.matches(".filters") && fresh.matches(".filters"))) return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function kindOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.dataset.key ?? node.classList[0] ?? ""}`;
}

function refreshUnlessPaused() {
  if (!document.hidden && byId("pause").ariaPressed !== "true") refresh();
}

async function refresh() {
  const address = location.href;
  let cause = "The server cannot be reached.";
  try {
    const answer = await fetch(address, { signal: AbortSignal.timeout(REFRESH_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (address !== location.href) return;
    // The session has ended, or this page is an error that has passed.
    if (answer.redirected || (answer.ok && page.title !== document.title)) return location.reload();
    if (answer.ok) {
      const focused = document.activeElement;
      patch(byId("main"), page.getElementById("main"));
      patch(byId("as-of"), page.getElementById("as-of"));
      focused.focus({ preventScroll: true });
      byId("lost").hidden = true;
      return;
    }
    cause = page.querySelector("[role=alert]")?.textContent ?? cause;
  } catch {
    // The fetch failed, so the default cause is right.
  }
  byId("lost").textContent = `This page is no longer current. ${byId("as-of").textContent}. ${cause}`;
  byId("lost").hidden = false;
}

function moveOnMap(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const row = event.target.closest(".map > div");
  if (!step || !row || event.altKey) return;
  const links = [...row.querySelectorAll("a")];
  links[links.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

// Draws the charts of another period where they are, without a jump.
function choosePeriod(event) {
  const link = event.target.closest("#period a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href.split("#")[0]);
  refresh();
}

function sendOnce(event) {
  const form = event.target;
  if (form.method !== "post") return;
  if (event.timeStamp - form.sentAt < DOUBLE_CLICK_MS) event.preventDefault();
  else form.sentAt = event.timeStamp;
}

addEventListener("DOMContentLoaded", () => {
  byId("theme").onclick = switchTheme;
  document.body.onkeydown = moveOnMap;
  document.body.onsubmit = sendOnce;
  if (!("live" in byId("main").dataset)) return;
  // The notice of what an action has done is shown only once.
  const url = new URL(location);
  url.searchParams.delete("done");
  history.replaceState(null, "", url);
  byId("pause").onclick = ({ target }) => {
    const paused = target.ariaPressed !== "true";
    target.ariaPressed = String(paused);
    target.textContent = paused ? "Resume refreshing" : "Pause refreshing";
    refreshUnlessPaused();
  };
  document.body.onclick = choosePeriod;
  setInterval(refreshUnlessPaused, REFRESH_MS);
  setInterval(() => byId("main").dataset.live === "often" && refreshUnlessPaused(), OFTEN_MS);
  document.addEventListener("visibilitychange", refreshUnlessPaused);
});
