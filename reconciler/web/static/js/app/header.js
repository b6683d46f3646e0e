// An app's name, state, buttons and main facts.

import { h } from "../lib/dom.js";
import { capitalized, destination } from "../lib/format.js";
import { appLink } from "../lib/route.js";
import { hasFailed, heldDeletions, isBusy } from "../lib/summary.js";
import { badge, fact, sourceText, status } from "../parts/labels.js";
import { actionButton, askToPause, askToResume, askToSync, askToTerminate, refresh } from "./actions.js";

export function appHeader({ summary: app, timeline, hold, readOnly, refusals }, diff) {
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
      hasFailed(app) && status(app.operation, "badge", "Last operation failed"),
      hold && status("Held", "badge", hold.stopsSync ? "Sync held" : `${heldDeletions(hold)} held`),
      app.pause && status("Held", "badge", "Paused"),
      app.deleting && badge("Deleting"),
      app.refreshing && badge("Refreshing"),
      h(
        "div",
        { class: "buttons" },
        isBusy(app) && actionButton("Terminate", refusals.sync, () => askToTerminate(app, timeline), "cautious"),
        app.pause
          ? actionButton("Resume", refusals.sync, () => askToResume(app))
          : app.autoSync && actionButton("Pause", refusals.sync, () => askToPause(app)),
        actionButton("Refresh", refusals.sync, () => refresh(app, false)),
        actionButton("Hard refresh", refusals.sync, () => refresh(app, true)),
        actionButton("Sync", refusals.sync || noSync, () => askToSync(app, diff), "primary"),
      ),
    ),
    h(
      "dl",
      { class: "facts" },
      app.sources.map((source) => fact("Source", sourceText(source))),
      fact("Destination", destination(app)),
      fact("Project", app.project),
      app.applicationSet && fact("ApplicationSet", setLink(app)),
      fact("Policy", policy(app)),
      readOnly && fact("Read only", capitalized(readOnly)),
    ),
  );
}

const setLink = ({ namespace, applicationSet: name }) => h("a", { href: appLink({ namespace, name, isSet: true }) }, name);

function policy({ autoSync, autoPrune, selfHeal, applicationSet }) {
  return autoSync
    ? ["Auto-sync", autoPrune && "prune", selfHeal && "self-heal"].filter(Boolean).join(", ")
    : applicationSet ? "No auto-sync" : "Manual sync";
}
