// The controls of the list. Each calls `change` with the parts of the query that it sets.

import { h } from "../lib/dom.js";
import { icon } from "../parts/icons.js";
import { FACETS, VIEWS } from "./filters.js";

export const PAGE_SIZE = 50;

export function viewButtons(apps, query, change) {
  const button = ({ id, label, tone, holds }) => {
    const number = apps.filter(holds).length;
    return h(
      "button",
      { "aria-pressed": id === (query.view ?? ""), onclick: () => change({ view: id }) },
      h("b", { class: id && number > 0 && tone }, number.toLocaleString("en")),
      " ",
      label,
    );
  };
  return h("div", { key: "views", class: "views", role: "group", "aria-label": "Views" }, VIEWS.map(button));
}

export function filterBar(apps, query, change) {
  const select = ({ id, label, of }) => {
    const values = [...new Set([...apps.map(of), query[id]])].filter(Boolean).sort();
    return h(
      "select",
      { "aria-label": label, class: query[id] && "active", onchange: ({ target }) => change({ [id]: target.value }) },
      h("option", { value: true }, `${label}: any`),
      values.map((value) => h("option", { key: value, value, selected: value === query[id] }, value)),
    );
  };
  const search = h("input", {
    type: "search",
    value: query.q,
    placeholder: "Search by name, repository, namespace or label",
    "aria-label": "Search",
    "aria-keyshortcuts": "/",
    oninput: ({ target }) => change({ q: target.value }),
  });
  return h(
    "div",
    { key: "filters", class: "filters", role: "search" },
    h("div", { class: "search" }, icon("search"), search, h("kbd", { "aria-hidden": true }, "/")),
    FACETS.map(select),
  );
}

export function pager(page, total, change) {
  const [first, last] = [(page - 1) * PAGE_SIZE + 1, Math.min(page * PAGE_SIZE, total)];
  const turn = (label, to, possible) => {
    const onclick = () => {
      if (!possible) return;
      change({ page: to > 1 ? to : "" });
      scrollTo(0, 0);
    };
    return h("button", { "aria-disabled": !possible, onclick }, label);
  };
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    h(
      "span",
      { class: "muted" },
      `${first.toLocaleString("en")}–${last.toLocaleString("en")} of ${total.toLocaleString("en")}`,
    ),
    turn("Previous", page - 1, page > 1),
    turn("Next", page + 1, last < total),
  );
}
