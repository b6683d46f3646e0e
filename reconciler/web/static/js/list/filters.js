// Which apps the list shows, and in what order. Pure.

import { shortCluster } from "../lib/format.js";
import { isBusy, needsAttention } from "../lib/summary.js";

/** `sets` are the states in which an ApplicationSet counts too. */
export const VIEWS = [
  { id: "", label: "All", tone: "quiet", holds: () => true },
  { id: "attention", label: "Need attention", tone: "bad", holds: needsAttention, sets: ["Error", "Held", "Unknown"] },
  { id: "held", label: "Await approval", tone: "warn", holds: (app) => Boolean(app.awaitingApproval), sets: ["Held"] },
  { id: "drifted", label: "Out of sync", tone: "warn", holds: (app) => app.sync === "OutOfSync" },
  { id: "syncing", label: "Syncing", tone: "busy", holds: isBusy },
];

export const FACETS = [
  { id: "project", label: "Project", of: (app) => app.project },
  { id: "cluster", label: "Cluster", of: (app) => shortCluster(app.cluster).replaceAll(",", " ") },
  { id: "sync", label: "Sync", of: (app) => app.sync },
  { id: "health", label: "Health", of: (app) => app.health },
];

/** The values that a facet lets through, such as `health=Degraded,Missing`. None means any. */
export const chosenOf = (query, id) => query[id]?.split(",").filter(Boolean) ?? [];

const termsOf = (query) => (query.q ?? "").toLowerCase().split(/\s+/);

const worstFirst = (states, state) => (states.includes(state) ? states.indexOf(state) : states.length);
const RANKS = new Map([
  ["sync", (app) => worstFirst(["OutOfSync", "Unknown"], app.sync)],
  ["health", (app) => worstFirst(["Degraded", "Missing", "Unknown", "Progressing", "Suspended"], app.health)],
  ["operation", (app) => (isBusy(app) ? -Number.MAX_SAFE_INTEGER : -Date.parse(app.operationFinishedAt) || 0)],
]);

/** The app, with what searching and sorting need worked out once. */
export function indexed(app) {
  const pairs = Object.entries(app.labels).map((pair) => pair.join("=").toLowerCase());
  const words = [
    ...[app.name, app.namespace, app.project, shortCluster(app.cluster), app.destinationNamespace, app.applicationSet],
    ...app.sources.flatMap(Object.values),
    ...pairs,
  ];
  const order = `${app.name} ${app.namespace}`.replace(/\d+/g, (digits) => digits.padStart(12, "0"));
  return { ...app, id: `${app.namespace}/${app.name}`, words: words.join(" ").toLowerCase(), pairs, order };
}

/** `label=value` matches exactly, and `label=` any value. */
function hasTerm(app, term) {
  if (!term.includes("=")) return app.words.includes(term);
  return app.pairs.some((pair) => (term.endsWith("=") ? pair.startsWith(term) : pair === term));
}

/** Those that the search and the facets let through, whatever the view. */
export function matching(apps, query) {
  const terms = termsOf(query);
  const facets = FACETS.map(({ id, of }) => [of, chosenOf(query, id)]).filter(([, chosen]) => chosen.length);
  return apps.filter(
    (app) => terms.every((term) => hasTerm(app, term)) && facets.every(([of, chosen]) => chosen.includes(of(app))),
  );
}

/** An app whose very name was searched for comes first, so that Enter opens it. */
export function arranged(apps, query) {
  const view = VIEWS.find(({ id }) => id === query.view) ?? VIEWS[0];
  const [terms, rank] = [termsOf(query), RANKS.get(query.sort) ?? (() => 0)];
  const ranked = apps.filter(view.holds).map((app) => ({ app, named: terms.includes(app.name), rank: rank(app) }));
  ranked.sort((a, b) => b.named - a.named || a.rank - b.rank || (a.app.order < b.app.order ? -1 : 1));
  return ranked.map(({ app }) => app);
}
