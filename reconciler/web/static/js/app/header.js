// An app's name, state, buttons and main facts.

import { h } from "../lib/dom.js";
import { capitalized, shortCluster } from "../lib/format.js";
import { heldDeletions, isBusy } from "../lib/summary.js";
import { badge, revision, status } from "../parts/labels.js";
import { actionButton, askToSync, askToTerminate, refresh } from "./actions.js";

export function appHeader({ summary: app, hold, readOnly }) {
  const noSync = (app.deleting && "the app is being deleted") || (isBusy(app) && "an operation is in progress");
  return h(
    "header",
    { class: "app-header" },
    h(
      "div",
      { class: "title" },
      h("h1", null, app.name),
      badge(app.sync, "Sync"),
      badge(app.health, "Health"),
      hold && status("Held", "badge", hold.stopsSync ? "Sync held" : `${heldDeletions(hold)} held`),
      app.deleting && badge("Deleting"),
      app.refreshing && badge("Refreshing"),
      h(
        "div",
        { class: "buttons" },
        isBusy(app) && actionButton("Terminate", readOnly, () => askToTerminate(app), "cautious"),
        actionButton("Refresh", readOnly, () => refresh(app, false)),
        actionButton("Hard refresh", readOnly, () => refresh(app, true)),
        actionButton("Sync", readOnly || noSync, () => askToSync(app), "primary"),
      ),
    ),
    h(
      "dl",
      { class: "facts" },
      app.sources.map((source) => fact("Source", sourceText(source))),
      fact("Destination", [shortCluster(app.cluster), app.destinationNamespace].filter(Boolean).join(" / ")),
      fact("Project", app.project),
      fact("Policy", policy(app)),
      readOnly && fact("Read only", capitalized(readOnly)),
    ),
  );
}

const fact = (name, value) => h("div", null, h("dt", null, name), h("dd", null, value));

export function sourceText({ repoUrl, path, chart, targetRevision, revision: resolved }) {
  const target = targetRevision === resolved ? "" : targetRevision || "HEAD";
  const parts = [repoUrl.replace(/^https?:\/\//, ""), chart || (path === "." ? "" : path), target];
  return [parts.filter(Boolean).join(" · "), " ", revision(resolved)];
}

function policy({ autoSync, autoPrune, selfHeal }) {
  return autoSync
    ? ["Auto-sync", autoPrune && "prune", selfHeal && "self-heal"].filter(Boolean).join(", ")
    : "Manual sync";
}
