// One app. Its stream brings the status, and each message has the rest asked for again.

import { appPath } from "../lib/api.js";
import { draw, h, redrawing } from "../lib/dom.js";
import { Polled } from "../lib/polled.js";
import { appLink, currentRoute } from "../lib/route.js";
import { follow } from "../lib/stream.js";
import { linkBackToList } from "../list/page.js";
import { tag } from "../parts/labels.js";
import { failed, loading, reconnecting, whenLoaded } from "../parts/states.js";
import { DiffView } from "./diff.js";
import { eventTable } from "./events.js";
import { appHeader } from "./header.js";
import { historyTable } from "./history.js";
import { showLogs } from "./logs.js";
import { operationCard } from "./timeline.js";
import { TreeView } from "./tree.js";
import { whyCard } from "./why.js";

const TABS = new Map([
  ["", "Overview"],
  ["diff", "Diff"],
  ["events", "Events"],
  ["history", "History"],
]);
const POLL = 5000; // Pods and events change without the Application changing
const SLOW_POLL = 15_000; // an explanation may take a diff
const RARE_POLL = 300_000; // a commit's subject never changes, but its repository may come back

/** Returns the function that draws it. */
export function appPage(main, key, signal) {
  const render = () => {
    const route = currentRoute();
    const tab = TABS.has(route.tab) ? route.tab : "";
    page.diff.choose(route.query.revision ?? "");
    keepCurrent(page.detail ? tab : null);
    draw(main, view(page, tab));
  };
  const redraw = redrawing(render, 1000, signal);
  const why = new Polled(appPath(key, "why"), SLOW_POLL, redraw);
  const [tree, events] = ["tree", "events"].map((part) => new Polled(appPath(key, part), POLL, redraw));
  const commits = new Polled(appPath(key, "history"), RARE_POLL, redraw);
  const findings = {
    expanded: false,
    toggle() {
      findings.expanded = !findings.expanded;
      render();
    },
  };
  const page = {
    detail: null,
    error: null,
    why,
    tree,
    events,
    commits,
    findings,
    treeView: new TreeView(render, (ref) => showLogs(page.detail, ref)),
    diff: new DiffView(key, redraw),
  };
  const keepCurrent = (tab) => {
    const wanted = [
      [why, tab !== null],
      [tree, tab === ""],
      [events, tab === "events"],
      [commits, tab === "history"],
      [page.diff.preview, tab === "diff"],
    ];
    for (const [polled, isWanted] of wanted) isWanted ? polled.start() : polled.stop();
  };
  signal.addEventListener("abort", () => keepCurrent(null));
  follow(appPath(key), {
    signal,
    onMessage(detail) {
      Object.assign(page, { detail, error: null });
      for (const polled of [why, tree, events]) polled.reload();
      why.dependOn(explained(detail.summary));
      commits.dependOn(detail.history.map(({ id }) => id));
      page.diff.notice(detail.summary);
      redraw();
    },
    onError(error) {
      page.error = error;
      if ([403, 404].includes(error.status)) page.detail = why.value = tree.value = events.value = null;
      redraw();
    },
  });
  return render;
}

/** The part of a summary that an explanation could contradict. */
function explained(app) {
  const states = [app.sync, app.health, app.operation, app.refreshing, app.deleting, app.awaitingApproval];
  return [states, app.operationId, app.specDigest, app.sources, app.outOfSync, app.conditions.map(({ type }) => type)];
}

function view(page, tab) {
  const { detail, error } = page;
  const back = h("a", { class: "back", href: linkBackToList() }, "Applications");
  if (!detail) return [back, h("div", { class: "card" }, error ? failed(error) : loading("the application"))];
  return [
    reconnecting(error),
    back,
    appHeader(detail, tab === "diff" ? page.diff.shown : null),
    whyCard(detail, page.why, page.findings),
    tabBar(detail.summary, tab),
    h("div", { key: `tab ${tab}`, class: tab ? "stack" : "overview" }, tabContent(page, tab)),
  ];
}

export function tabBar(app, current, tabs = TABS) {
  const link = ([tab, label]) =>
    h(
      "a",
      { href: appLink(app, tab), "aria-current": tab === current ? "page" : null },
      label,
      tab === "diff" && app.outOfSync > 0 && [" ", tag(app.outOfSync, "warn")],
    );
  return h("nav", { class: "tabs", "aria-label": `Parts of the ${app.isSet ? "set" : "application"}` }, [...tabs].map(link));
}

function tabContent({ detail, tree, treeView, events, commits, diff }, tab) {
  if (tab === "diff") return diff.view(detail);
  if (tab === "events") return h("div", { class: "card" }, whenLoaded(events, "the events", eventTable));
  if (tab === "history") return h("div", { class: "card" }, historyTable(detail, commits.value?.entries ?? []));
  return [operationCard(detail), treeView.view(tree)];
}
