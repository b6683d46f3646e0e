// Signs in, and shows the page that the address names.

import { appPage } from "./app/page.js";
import { apiEvents, request } from "./lib/api.js";
import { draw, h } from "./lib/dom.js";
import { appLink, currentRoute, takeTokenFromAddress } from "./lib/route.js";
import { askOtherTabs, setToken, token, tokenEvents } from "./lib/token.js";
import { listPage } from "./list/page.js";
import { drawBar } from "./parts/bar.js";
import { failed, loading } from "./parts/states.js";
import { setPage } from "./set/page.js";
import { isToken, signInPage } from "./signin.js";

const main = document.getElementById("page");
history.scrollRestoration = "manual"; // the list does it, once it is drawn
let session = null;
let shown = { leave: new AbortController() };

/** Ends the page before, with its streams and dialogs, and returns the signal that will end the next. */
function turnPage(id, title) {
  shown.leave.abort();
  shown = { id, leave: new AbortController() };
  document.querySelector("dialog")?.close();
  document.getElementById("toasts").replaceChildren(); // they would seem to be about the next page
  document.title = `${title} · Lockstep`;
  main.replaceChildren();
  drawBar(session);
  document.getElementById("footer").textContent = session ? `Lockstep ${session.version}` : "";
  return shown.leave.signal;
}

function showRoute() {
  const { app } = currentRoute();
  const id = app ? appLink(app) : "list";
  if (id !== shown.id) {
    const signal = turnPage(id, app?.name ?? "Applications");
    shown.update = app ? (app.isSet ? setPage : appPage)(main, app, signal) : listPage(main, session, signal);
    main.focus();
    scrollTo(0, 0);
  }
  shown.update();
}

function showSignIn(problem) {
  session = null;
  setToken("");
  turnPage("sign-in", "Sign in");
  draw(main, signInPage(problem, signInWith));
  main.querySelector("input").focus();
}

function signInWith(text) {
  if (!isToken(text)) return showSignIn("that is not a token");
  setToken(text);
  start();
}

/** It asks even without a token, since a proxy in front may add one. */
async function start() {
  session = null;
  const signal = turnPage("start", "Loading");
  draw(main, loading("the dashboard"));
  try {
    session = await request("session", { signal });
  } catch (error) {
    if (!signal.aborted) draw(main, failed(error, h("button", { onclick: start }, "Try again")));
    return;
  }
  showRoute();
}

function onAddress() {
  const linked = takeTokenFromAddress();
  if (linked !== null) signInWith(linked);
  else if (session) showRoute();
  else start();
}

apiEvents.addEventListener("unauthorized", ({ detail }) => {
  const hadToken = token() !== "";
  if (shown.id !== "sign-in") showSignIn(hadToken ? detail : "");
  if (!hadToken) askOtherTabs();
});
tokenEvents.addEventListener("change", () => (token() ? start() : showSignIn("")));
addEventListener("hashchange", onAddress);
onAddress();
