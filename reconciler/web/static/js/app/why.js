// The first thing on an app's page: what it waits for or what is wrong, and what to do next.

import { h } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { isBusy } from "../lib/summary.js";
import { icon } from "../parts/icons.js";
import { lookOf, prose, statusIcon } from "../parts/labels.js";
import { whenLoaded } from "../parts/states.js";
import { actionButton, askToApprove } from "./actions.js";

export function whyCard({ summary: app, readOnly }, why) {
  const { tone, shape } = lookOf(overallState(app, why.value));
  const explained = ({ headline, findings }) => [
    h("h2", { "aria-live": "polite" }, icon(shape), h("span", null, prose(headline))),
    findings.length > 0 && h("ul", { class: "findings" }, findings.map(finding)),
  ];
  return h(
    "section",
    { class: `card why ${tone}`, "aria-label": "Why" },
    whenLoaded(why, "the explanation", explained),
    app.awaitingApproval && actionButton("Review the deletions", readOnly, () => askToApprove(app), "primary"),
  );
}

function overallState(app, explanation) {
  const severities = explanation?.findings.map(({ severity }) => severity) ?? [];
  if (app.awaitingApproval) return "Held";
  if (severities.includes("error")) return "error";
  if (isBusy(app) || app.deleting) return "Running";
  if (severities.includes("warning")) return "warning";
  return app.sync === "Synced" ? app.health : app.sync;
}

function finding({ severity, summary, details, nextStep }) {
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
      nextStep && h("p", { class: "next" }, h("b", null, "Next: "), prose(nextStep)),
    ),
  );
}
