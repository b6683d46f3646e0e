// The revisions that an app has been synced to.

import { h } from "../lib/dom.js";
import { duration, userName } from "../lib/format.js";
import { ago, sourceText, tag } from "../parts/labels.js";
import { empty, notice } from "../parts/states.js";
import { actionButton, askToRollBack } from "./actions.js";

const AUTO_SYNC = "Auto-sync would undo a rollback at once. Turn it off first, or revert the commit.";

export function historyTable({ summary: app, history, refusals }) {
  if (!history.length) return empty("No history yet", "Each full sync that succeeds adds an entry.");
  const whyNot = refusals.sync || (app.autoSync && AUTO_SYNC);
  const headings = ["Entry", "Source", "Deployed", "By", "Action"].map((text) => h("th", { scope: "col" }, text));
  const row = (entry, index) =>
    h(
      "tr",
      { key: entry.id },
      h("th", { scope: "row", class: "tight" }, `#${entry.id} `, index === 0 && tag("latest", "busy")),
      h(
        "td",
        null,
        entry.sources.map((source) => h("div", { class: "message" }, sourceText(source))),
      ),
      h("td", null, ago(entry.deployedAt), entry.startedAt && `, took ${duration(entry.startedAt, entry.deployedAt)}`),
      h("td", { class: "message" }, userName(entry.initiatedBy)),
      h(
        "td",
        { class: "tight" },
        actionButton("Roll back", whyNot, () => askToRollBack(app, entry)),
      ),
    );
  return [
    h(
      "table",
      { class: "rows stacking", "aria-label": "History" },
      h("thead", null, h("tr", null, headings)),
      h("tbody", null, history.map(row)),
    ),
    app.autoSync && notice(AUTO_SYNC, "quiet"),
  ];
}
