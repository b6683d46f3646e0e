// One object's live and desired YAML, side by side.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { differingPart, folded, sideBySide } from "../lib/linediff.js";

const MOST_ROWS = 300; // until the whole is asked for
const laidOut = new WeakMap();

export function comparison(object, whole, showWhole) {
  if (!laidOut.has(object)) laidOut.set(object, sideBySide(object.before, object.after));
  const all = laidOut.get(object);
  if (!all.length) return null;
  const rows = whole ? all : folded(all);
  const shown = whole ? rows : rows.slice(0, MOST_ROWS);
  const gap = (text) =>
    h("tr", { class: "gap" }, h("td", { colspan: 2 }, h("button", { class: "plain", onclick: showWhole }, text)));
  return h(
    "table",
    { class: "comparison" },
    h("thead", null, h("tr", null, h("th", { scope: "col" }, "Live"), h("th", { scope: "col" }, "After a sync"))),
    h(
      "tbody",
      null,
      shown.map((row) => (row.skipped ? gap(count(row.skipped, "unchanged line")) : pair(row))),
      shown.length < rows.length && gap("Show the rest"),
    ),
  );
}

function pair({ left, right, changed }) {
  return h(
    "tr",
    { class: !changed && "same" },
    side(left, right, changed && "del"),
    side(right, left, changed && "ins"),
  );
}

function side(line, other, mark) {
  if (!line) return h("td", { class: "absent" });
  if (!mark) return h("td", { "data-line": line.number }, line.text);
  const [start, middle, end] = other ? differingPart(line.text, other.text) : [line.text];
  return h(
    "td",
    { class: mark, "data-line": line.number },
    h(mark, null, start, middle && h("mark", null, middle), end),
  );
}
