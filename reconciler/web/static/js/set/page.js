// One ApplicationSet. It has no stream, so its status is polled, and a change has the rest asked for again.

import { actionButton, post } from "../app/actions.js";
import { DiffView } from "../app/diff.js";
import { tabBar } from "../app/page.js";
import { TreeView } from "../app/tree.js";
import { whyCard } from "../app/why.js";
import { appPath } from "../lib/api.js";
import { draw, h, redrawing } from "../lib/dom.js";
import { Polled } from "../lib/polled.js";
import { currentRoute } from "../lib/route.js";
import { heldDeletions } from "../lib/summary.js";
import { linkBackToList } from "../list/page.js";
import { toast } from "../parts/dialog.js";
import { badge, fact, status } from "../parts/labels.js";
import { failed, loading, reconnecting } from "../parts/states.js";
import { setState, tally } from "./labels.js";

const TABS = new Map([
  ["", "Overview"],
  ["diff", "Diff"],
]);
const POLL = 2000;
const SLOW_POLL = 15_000;

/** Returns the function that draws it. */
export function setPage(main, key, signal) {
  const render = () => {
    const route = currentRoute();
    const tab = TABS.has(route.tab) ? route.tab : "";
    diff.choose(route.query.revision ?? "");
    keepCurrent(detail.value ? tab : null);
    draw(main, view(tab));
  };
  const redraw = redrawing(render, 1000, signal);
  const detail = new Polled(appPath(key), POLL, () => {
    if ([403, 404].includes(detail.error?.status)) detail.value = null;
    const summary = detail.value?.summary;
    if (summary) {
      why.dependOn(summary);
      tree.dependOn(summary);
      diff.dependOn([summary.specDigest, summary.apps, summary.error, summary.awaitingApproval, summary.refreshing]);
    }
    redraw();
  });
  const [why, tree] = ["why", "tree"].map((part) => new Polled(appPath(key, part), SLOW_POLL, redraw));
  const diff = new DiffView(key, redraw);
  const treeView = new TreeView(render, null, { title: "Applications", none: "The set has no apps." });
  const findings = {
    expanded: false,
    toggle() {
      findings.expanded = !findings.expanded;
      render();
    },
  };
  const keepCurrent = (tab) => {
    const wanted = [
      [why, tab !== null],
      [tree, tab === ""],
      [diff.preview, tab === "diff"],
    ];
    for (const [polled, isWanted] of wanted) isWanted ? polled.start() : polled.stop();
  };
  const view = (tab) => {
    const back = h("a", { class: "back", href: linkBackToList() }, "Applications");
    if (!detail.value) return [back, h("div", { class: "card" }, detail.error ? failed(detail.error) : loading("the set"))];
    const shown = { ...detail.value, summary: { ...detail.value.summary, isSet: true } };
    return [
      reconnecting(detail.error),
      back,
      header(shown),
      whyCard(shown, why, findings),
      tabBar(shown.summary, tab, TABS),
      h("div", { key: `tab ${tab}`, class: "stack" }, tab ? diff.view(shown) : treeView.view(tree)),
    ];
  };
  signal.addEventListener("abort", () => {
    detail.stop();
    keepCurrent(null);
  });
  detail.start();
  return render;
}

function header({ summary: set, hold, refusals }) {
  const refresh = () => post(set, "refresh", {}, "Refresh requested").catch((error) => toast(error.message, "bad"));
  return h(
    "header",
    { class: "app-header" },
    h(
      "div",
      { class: "title" },
      h("h1", null, set.name),
      set.state !== "Held" && setState(set, "badge"),
      hold && status("Held", "badge", `${heldDeletions(hold)} held`),
      set.deleting && badge("Deleting"),
      set.refreshing && badge("Refreshing"),
      h("div", { class: "buttons" }, actionButton("Refresh", refusals.sync, refresh)),
    ),
    h(
      "dl",
      { class: "facts" },
      fact("Kind", "ApplicationSet"),
      fact("Generators", set.generators.join(", ") || "None"),
      fact("Project", set.project),
      fact("Applications", tally(set)),
    ),
  );
}
