// The list of apps. It holds all of them, filters them here, and draws one page.

import { draw, h, redrawing } from "../lib/dom.js";
import { Polled } from "../lib/polled.js";
import { appLink, currentRoute, listLink } from "../lib/route.js";
import { follow } from "../lib/stream.js";
import { prose, status } from "../parts/labels.js";
import { empty, failed, loading, reconnecting } from "../parts/states.js";
import { arranged, indexed, matching } from "./filters.js";
import { setCards } from "./sets.js";
import { appTable } from "./table.js";
import { PAGE_SIZE, filterBar, pager, viewButtons } from "./toolbar.js";

const SETS_POLL = 10_000;

// These outlive the page, so that coming back from an app shows the list at once, and as it was left.
let remembered = { session: null, apps: new Map(), query: {} };

export const linkBackToList = () => listLink(remembered.query);

/** Returns the function that draws it. */
export function listPage(main, session, signal) {
  if (remembered.session !== session) remembered = { session, apps: new Map(), query: {} };
  const unfold = (facet) => {
    state.unfolded = facet;
    render();
  };
  const state = { complete: false, error: null, unfolded: null, unfold };
  let place = linkBackToList() === listLink(currentRoute().query) && remembered.place;
  const render = () => {
    draw(main, view(state, session, change));
    if (place) returnTo(place, main);
    place = null;
  };
  signal.addEventListener("abort", () => (remembered.place = { top: scrollY, app: currentRoute().app }));
  const redraw = redrawing(render, 10_000, signal);
  const change = (parts) => {
    history.replaceState(null, "", listLink({ ...currentRoute().query, page: "", ...parts }));
    render();
  };
  // Kept with the apps, so that the list does not jump when the sets arrive.
  const sets = (remembered.sets ??= new Polled("applicationsets", SETS_POLL));
  sets.onChange = redraw;
  sets.start();
  signal.addEventListener("abort", () => sets.stop());
  let arriving;
  follow("applications", {
    signal,
    onConnect() {
      arriving = remembered.apps.size ? new Map() : remembered.apps; // an old list gives way only to a whole one
    },
    onMessage({ changed, removed, complete }) {
      for (const app of changed.map(indexed)) arriving.set(app.id, app);
      for (const id of removed) arriving.delete(id);
      if (complete) remembered.apps = arriving;
      Object.assign(state, { complete, error: null });
      redraw();
    },
    onError(error) {
      if (error.status === 403) remembered.apps = new Map();
      state.error = error;
      redraw();
    },
  });
  addEventListener("keydown", (event) => onKey(event, main), { signal });
  return render;
}

function returnTo({ top, app }, main) {
  const link = app && [...main.querySelectorAll("tbody a")].find(({ hash }) => hash === appLink(app));
  link?.focus({ preventScroll: true });
  scrollTo(0, top);
}

function view({ complete, error, ...facets }, session, change) {
  const apps = [...remembered.apps.values()];
  const query = (remembered.query = currentRoute().query);
  const updating = !complete && !error && apps.length > 0;
  const title = h("header", { class: "title" }, h("h1", null, "Applications"), updating && status("Refreshing"));
  const sets = setCards(remembered.sets, session.namespace);
  if (!apps.length) return [title, sets, h("div", { class: "card" }, withoutApps(complete, error, session))];
  const found = matching(apps, query);
  return [
    reconnecting(error),
    title,
    viewButtons(found, remembered.sets.value?.applicationSets ?? [], query, change),
    sets,
    filterBar(apps, query, change, facets),
    results(arranged(found, query), query, session, change),
  ];
}

function withoutApps(complete, error, session) {
  if (error) return failed(error);
  if (!complete) return loading("the applications");
  const advice = `Create an Application in the namespace \`${session.namespace}\`, and it appears here.`;
  return empty("No applications yet", prose(advice));
}

function results(apps, query, session, change) {
  if (!apps.length) {
    return h(
      "div",
      { class: "card" },
      empty("No application matches", h("a", { href: listLink() }, "Clear the filters")),
    );
  }
  const page = Math.max(1, Math.min(Number.parseInt(query.page) || 1, Math.ceil(apps.length / PAGE_SIZE)));
  const options = { homeNamespace: session.namespace, sort: query.sort ?? "", onSort: (sort) => change({ sort }) };
  return [
    h("div", { class: "card" }, appTable(apps.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), options)),
    apps.length > PAGE_SIZE && pager(page, apps.length, change),
  ];
}

/** "/" goes to the search, the arrows go from there through the rows, and Enter in the search opens the first. */
function onKey(event, main) {
  const search = main.querySelector("input[type=search]");
  if (!search || event.ctrlKey || event.metaKey || event.altKey) return;
  const stops = [search, ...main.querySelectorAll("tbody a")];
  const at = stops.indexOf(event.target);
  if (event.key === "/" && at !== 0) search.focus();
  else if (event.key === "ArrowDown" && at >= 0) stops[at + 1]?.focus();
  else if (event.key === "ArrowUp" && at > 0) stops[at - 1].focus();
  else if (event.key === "Enter" && at === 0) stops[1]?.click();
  else return;
  event.preventDefault();
}
