// The present or last operation, as phases and waves.

import { h } from "../lib/dom.js";
import { capitalized, count, duration, refId, userName } from "../lib/format.js";
import { heldDeletions } from "../lib/summary.js";
import { ago, badge, objectName, prose, revision, statusIcon, tag } from "../parts/labels.js";
import { empty } from "../parts/states.js";

const NOTABLE = ["Running", "Failed", "Unfinished"];
const MOST_STEPS = 12; // of a wave, beside the notable ones

export function operationCard({ timeline, hold }) {
  const head = h(
    "header",
    null,
    h("h2", null, timeline?.dryRun ? "Dry run" : "Operation"),
    timeline && badge(timeline.held ? "Held" : timeline.phase),
  );
  const body = timeline ? operation(timeline, hold) : empty("No sync yet", "Its phases, waves and hooks will show here.");
  return h("section", { key: "operation", class: "card", "aria-label": "Operation" }, head, body);
}

function operation(timeline, hold) {
  const current = timeline.wait ? timeline.waves.findLast(({ state }) => state === "Running") : undefined;
  const isPlain = timeline.phase === "Succeeded" && timeline.waves.length > 0;
  return h(
    "div",
    { class: "operation" },
    h("p", { class: "muted" }, operationFacts(timeline)),
    !current && !isPlain && callout(timeline),
    // A hold outlives the operation that made it, and later ones may not mention its objects.
    hold && !timeline.held && h("p", { class: "callout warn" }, `Still held for approval: ${heldDeletions(hold)}.`),
    timeline.waves.length > 0 &&
      h(
        "ol",
        { class: "timeline" },
        timeline.waves.map((each) => wave(each, each === current && callout(timeline))),
      ),
  );
}

export function operationFacts({ revisions, initiatedBy, startedAt, finishedAt, retries, prune }) {
  const parts = [
    revisions.length > 0 && revisions.map((each) => [revision(each), " "]),
    initiatedBy && `by ${userName(initiatedBy)}`,
    finishedAt
      ? [ago(finishedAt), `, took ${duration(startedAt, finishedAt)}`]
      : startedAt && `running for ${duration(startedAt)}`,
    prune && "with prune",
    retries > 0 && `retry ${retries}`,
  ];
  return parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part]);
}

function callout({ wait, message, stageSince, phase, held }) {
  if (!wait && !message) return null;
  const tone = ["Failed", "Error"].includes(phase) ? "bad" : held ? "warn" : "busy";
  const text = wait ? [h("b", null, "Waiting for "), held ? "an answer to the held deletions" : prose(wait)] : prose(capitalized(message));
  const since = wait && stageSince && h("small", null, `${duration(stageSince)} at this stage`);
  return h("p", { class: `callout message ${tone}` }, text, since);
}

function wave({ phase, wave: number, state, steps }, wait) {
  const shown = steps.filter((each, index) => index < MOST_STEPS || NOTABLE.includes(each.state));
  const isPrune = steps.every(({ action }) => action === "prune");
  const part = isPrune ? "prune" : number !== null && `wave ${number}`;
  return h(
    "li",
    { class: state === "Pending" && "ahead", "aria-current": wait ? "step" : null },
    statusIcon(state),
    h(
      "div",
      null,
      h("h3", null, phase, " ", h("span", { class: "muted" }, part)),
      h(
        "ul",
        null,
        shown.map(step),
        shown.length < steps.length &&
          h("li", { class: "muted" }, `and ${count(steps.length - shown.length, "more object")}`),
      ),
      wait,
    ),
  );
}

function step({ ref, action, state, message }) {
  return h(
    "li",
    { key: refId(ref), title: message },
    statusIcon(state),
    h(
      "div",
      null,
      objectName(ref),
      action === "hook" && [" ", tag("hook")],
      state === "Unfinished" && h("small", { class: "warn" }, "Unfinished when the operation ended"),
      ["Failed", "Skipped"].includes(state) && message && h("small", { class: "message" }, message),
    ),
  );
}
