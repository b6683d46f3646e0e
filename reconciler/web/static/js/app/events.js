// The Kubernetes events of an app's objects.

import { h } from "../lib/dom.js";
import { ago, objectName, statusIcon } from "../parts/labels.js";
import { empty } from "../parts/states.js";

export function eventTable({ events }) {
  if (!events.length) return empty("No recent events", "By default, a cluster keeps them for an hour.");
  const headings = ["Reason", "Object", "Message", "Last seen"].map((text) => h("th", { scope: "col" }, text));
  const row = ({ ref, type, reason, message, count, lastSeen }) =>
    h(
      "tr",
      null,
      h(
        "td",
        { class: "tight" },
        statusIcon(type),
        " ",
        reason,
        count > 1 && h("span", { class: "muted" }, ` ×${count}`),
      ),
      h("td", { class: "subject" }, objectName(ref)),
      h("td", { class: "message" }, message),
      h("td", { class: "tight muted" }, ago(lastSeen)),
    );
  return h(
    "table",
    { class: "rows stacking", "aria-label": "Events" },
    h("thead", null, h("tr", null, headings)),
    h("tbody", null, events.map(row)),
  );
}
