// The controls of the list. Each calls `change` with the parts of the query that it sets.

import { h } from "../lib/dom.js";
import { icon } from "../parts/icons.js";
import { FACETS, VIEWS, chosenOf } from "./filters.js";

export const PAGE_SIZE = 50;

export function viewButtons(apps, allSets, query, change) {
  const button = ({ id, label, tone, holds, sets = [] }) => {
    const number = apps.filter(holds).length + allSets.filter(({ state }) => sets.includes(state)).length;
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

/** `unfolded` is the facet whose values are on offer, and `unfold` sets it. */
export function filterBar(apps, query, change, { unfolded, unfold }) {
  const facetButton = (facet) => {
    const chosen = chosenOf(query, facet.id);
    const onclick = () => unfold(facet === unfolded ? null : facet);
    return h(
      "button",
      { class: chosen.length > 0 && "active", "aria-expanded": facet === unfolded, onclick },
      `${facet.label}: ${chosen.join(", ") || "any"}`,
      h("i", { class: "twisty" }, icon("chevron")),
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
    FACETS.map((facet) => [facetButton(facet), facet === unfolded && facetValues(facet, apps, query, change)]),
  );
}

function facetValues({ id, label, of }, apps, query, change) {
  const chosen = chosenOf(query, id);
  const button = (value) => {
    const next = chosen.includes(value) ? chosen.filter((each) => each !== value) : [...chosen, value];
    const onclick = () => change({ [id]: next.join(",") });
    return h("button", { key: value, "aria-pressed": chosen.includes(value), onclick }, value);
  };
  const values = [...new Set([...apps.map(of), ...chosen])].filter(Boolean).sort();
  return h("div", { key: id, class: "values", role: "group", "aria-label": label }, values.map(button));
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
