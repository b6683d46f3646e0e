// The first thing on an app's page: what it waits for or what is wrong, and what to do next.

import { h } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { appLink } from "../lib/route.js";
import { isBusy } from "../lib/summary.js";
import { icon } from "../parts/icons.js";
import { lookOf, prose, statusIcon } from "../parts/labels.js";
import { whenLoaded } from "../parts/states.js";
import { actionButton } from "./actions.js";
import { askToApprove } from "./approval.js";
import { lastLines } from "./logs.js";

const OLD = "The app has changed. Updating the explanation…";
const FINDINGS_AT_FIRST = 2;
const DETAILS_AT_FIRST = 3;

/** It shows the most pressing until it is expanded, so that the rest of the page stays in view. */
export function whyCard({ summary: app, hold, refusals }, why, { expanded, toggle }) {
  const { tone, shape } = lookOf(why.isOld ? "Pending" : overallState(app, why.value));
  const all = why.value?.findings ?? [];
  const first = all.slice(0, FINDINGS_AT_FIRST).map(shortened);
  const hasMore = all.some((each, index) => each !== first[index]);
  const explained = ({ headline }) => [
    h("h2", { "aria-live": "polite" }, icon(shape), h("span", null, why.isOld ? OLD.replace("app", app.isSet ? "set" : "app") : prose(headline))),
    all.length > 0 && h("ul", { class: "findings" }, (expanded ? all : first).map(finding)),
  ];
  const more = all.length > first.length ? `Show all ${all.length} findings` : "Show all details";
  return h(
    "section",
    { class: `card why ${tone}`, "aria-label": "Why", "aria-busy": why.isOld },
    whenLoaded(why, "the explanation", explained),
    (hold || hasMore) &&
      h(
        "footer",
        null,
        hold && actionButton("Review the deletions", refusals.approve, () => askToApprove(app, hold), "primary"),
        hasMore &&
          h("button", { class: "link", "aria-expanded": expanded, onclick: toggle }, expanded ? "Show less" : more),
      ),
  );
}

function shortened(each) {
  const hidden = each.details.length - DETAILS_AT_FIRST;
  const details = [...each.details.slice(0, DETAILS_AT_FIRST), `and ${hidden} more lines`];
  return hidden > 1 ? { ...each, details } : each;
}

function overallState(app, explanation) {
  const severities = explanation?.findings.map(({ severity }) => severity) ?? [];
  if (severities.includes("error")) return "error";
  if (app.awaitingApproval) return "Held";
  if (isBusy(app) || app.deleting) return "Running";
  if (severities.includes("warning")) return "warning";
  if (app.isSet) return app.state;
  return app.sync === "Synced" ? app.health : app.sync;
}

function finding({ severity, summary, details, logs, nextStep, dashboardStep, app }, index, all) {
  const [namespace, name] = app.split("/");
  const isFirstOfChild = app !== "" && app !== all[index - 1]?.app;
  return h(
    "li",
    null,
    statusIcon(severity),
    h(
      "div",
      { class: "message" },
      h("p", null, prose(capitalized(summary))),
      details.length > 0 &&
        h(
          "ul",
          { class: "muted" },
          details.map((detail) => h("li", null, prose(detail))),
        ),
      logs.map(lastLines),
      nextStep && h("p", { class: "next" }, h("b", null, "Next: "), prose(dashboardStep || nextStep)),
      isFirstOfChild && h("a", { href: appLink({ namespace, name }) }, `Open ${name}`),
    ),
  );
}
