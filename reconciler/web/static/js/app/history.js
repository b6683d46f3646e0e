// The revisions that an app has been synced to.

import { h } from "../lib/dom.js";
import { duration, userName } from "../lib/format.js";
import { ago, sourceText, status, tag } from "../parts/labels.js";
import { empty } from "../parts/states.js";
import { actionButton, askToRollBack } from "./actions.js";

function health({ becameHealthy }, isLatest) {
  if (becameHealthy === null) return h("span", { class: "muted" }, "Unknown");
  return becameHealthy ? status("Healthy") : isLatest ? "Not Healthy yet" : status("Degraded", "", "Never Healthy");
}

/** `lookedUp` has the entries with the subjects of their commits, which come later. */
export function historyTable({ summary: app, history, refusals }, lookedUp) {
  if (!history.length) return empty("No history yet", "Each full sync that succeeds adds an entry.");
  const subjects = new Map(
    lookedUp.flatMap((entry) => entry.sources.map(({ revision }, index) => [revision, entry.subjects[index]])),
  );
  const source = (each) =>
    h("div", { class: "message" }, sourceText(each), subjects.get(each.revision) && h("small", null, subjects.get(each.revision)));
  const headings = ["Entry", "Source", "Deployed", "Health", "By", "Action"].map((text) => h("th", { scope: "col" }, text));
  const row = (entry, index) =>
    h(
      "tr",
      { key: entry.id },
      h("th", { scope: "row", class: "tight" }, `#${entry.id} `, index === 0 && tag("latest", "busy"), " ", entry.rollback && tag("rollback", "warn")),
      h(
        "td",
        null,
        entry.sources.map(source),
        entry.changes.length > 0 && h("small", { class: "message" }, `Changed ${entry.changes.join(", ")}`),
      ),
      h("td", null, ago(entry.deployedAt), entry.startedAt && `, took ${duration(entry.startedAt, entry.deployedAt)}`),
      h("td", null, health(entry, index === 0)),
      h("td", { class: "message" }, userName(entry.initiatedBy)),
      h(
        "td",
        { class: "tight" },
        actionButton("Roll back", refusals.sync, () => askToRollBack(app, entry)),
      ),
    );
  return h(
    "table",
    { class: "rows stacking", "aria-label": "History" },
    h("thead", null, h("tr", null, headings)),
    h("tbody", null, history.map(row)),
  );
}
