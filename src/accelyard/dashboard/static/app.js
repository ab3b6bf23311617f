// Every page works without this. It adds the theme switch, arrow keys on the map, and refreshing.
"use strict";

const REFRESH_MS = 15000;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);

root.classList.add("scripted");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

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

async function refresh() {
  if (document.hidden || byId("pause").ariaPressed === "true") return;
  let cause = "The server cannot be reached.";
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    // The session has ended, or this page is an error that has passed.
    if (answer.redirected || (answer.ok && page.title !== document.title)) return location.reload();
    if (answer.ok) {
      const focused = document.activeElement;
      patch(byId("main"), page.getElementById("main"));
      patch(byId("stamp"), page.getElementById("stamp"));
      focused.focus({ preventScroll: true });
      byId("lost").hidden = true;
      return;
    }
    cause = page.querySelector("[role=alert]")?.textContent ?? cause;
  } catch {
    // The usual cause stands.
  }
  byId("lost").textContent = `This page is no longer current. ${byId("stamp").textContent}. ${cause}`;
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

addEventListener("DOMContentLoaded", () => {
  byId("theme").onclick = switchTheme;
  document.body.onkeydown = moveOnMap;
  if (!("live" in byId("main").dataset)) return;
  // What an action has done is said once.
  const url = new URL(location);
  url.searchParams.delete("done");
  history.replaceState(null, "", url);
  byId("pause").onclick = ({ target }) => {
    const paused = target.ariaPressed !== "true";
    target.ariaPressed = String(paused);
    target.textContent = paused ? "Resume refreshing" : "Pause refreshing";
    refresh();
  };
  setInterval(refresh, REFRESH_MS);
  document.addEventListener("visibilitychange", refresh);
});
