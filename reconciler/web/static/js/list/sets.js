// The ApplicationSets above the list, those that need attention first.

import { h } from "../lib/dom.js";
import { appLink } from "../lib/route.js";
import { notice } from "../parts/states.js";
import { setState, tally } from "../set/labels.js";

const ORDER = ["Error", "Held", "Unknown", "Progressing", "UpToDate"];

export function setCards({ value, error }, homeNamespace) {
  const sets = (value?.applicationSets ?? []).toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
  const card = (set) => {
    const [id, message] = [`${set.namespace}/${set.name}`, set.error || set.rollout];
    return h(
      "li",
      { key: id, class: "card" },
      h("a", { href: appLink({ ...set, isSet: true }) }, set.namespace === homeNamespace ? set.name : id),
      setState(set),
      h("small", null, tally(set)),
      message && h("small", { class: `clipped ${set.error && "bad"}`, title: message }, message),
    );
  };
  return (
    sets.length > 0 &&
    h(
      "section",
      { class: "sets", "aria-label": "ApplicationSets" },
      h("h2", null, "ApplicationSets"),
      error && notice(`This may be out of date: ${error.message}`),
      h("ul", null, sets.map(card)),
    )
  );
}
