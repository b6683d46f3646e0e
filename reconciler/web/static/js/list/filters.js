// Which apps the list shows, and in what order. Pure.

import { shortCluster } from "../lib/format.js";
import { isBusy, needsAttention } from "../lib/summary.js";

export const VIEWS = [
  { id: "", label: "All", tone: "quiet", holds: () => true },
  { id: "attention", label: "Need attention", tone: "bad", holds: needsAttention },
  { id: "held", label: "Await approval", tone: "warn", holds: (app) => Boolean(app.awaitingApproval) },
  { id: "drifted", label: "Out of sync", tone: "warn", holds: (app) => app.sync === "OutOfSync" },
  { id: "syncing", label: "Syncing", tone: "busy", holds: isBusy },
];

export const FACETS = [
  { id: "project", label: "Project", of: (app) => app.project },
  { id: "cluster", label: "Cluster", of: (app) => shortCluster(app.cluster) },
  { id: "sync", label: "Sync", of: (app) => app.sync },
  { id: "health", label: "Health", of: (app) => app.health },
];

const worstFirst = (states, state) => (states.includes(state) ? states.indexOf(state) : states.length);
const RANKS = new Map([
  ["sync", (app) => worstFirst(["OutOfSync", "Unknown"], app.sync)],
  ["health", (app) => worstFirst(["Degraded", "Missing", "Unknown", "Progressing", "Suspended"], app.health)],
  ["operation", (app) => (isBusy(app) ? -Number.MAX_SAFE_INTEGER : -Date.parse(app.operationFinishedAt) || 0)],
]);

/** The app, with what searching and sorting need worked out once. */
export function indexed(app) {
  const words = [
    ...[app.name, app.namespace, app.project, shortCluster(app.cluster), app.destinationNamespace],
    ...app.sources.flatMap(Object.values),
    ...Object.entries(app.labels).map((pair) => pair.join("=")),
  ];
  const order = `${app.name} ${app.namespace}`.replace(/\d+/g, (digits) => digits.padStart(12, "0"));
  return { ...app, id: `${app.namespace}/${app.name}`, words: words.join(" ").toLowerCase(), order };
}

/** Those that the search and the facets let through, whatever the view. */
export function matching(apps, query) {
  const terms = (query.q ?? "").toLowerCase().split(/\s+/);
  const facets = FACETS.filter(({ id }) => query[id]);
  return apps.filter(
    (app) => terms.every((term) => app.words.includes(term)) && facets.every(({ id, of }) => of(app) === query[id]),
  );
}

export function arranged(apps, query) {
  const view = VIEWS.find(({ id }) => id === query.view) ?? VIEWS[0];
  const rank = RANKS.get(query.sort) ?? (() => 0);
  const ranked = apps.filter(view.holds).map((app) => [rank(app), app]);
  return ranked.sort(([x, a], [y, b]) => x - y || (a.order < b.order ? -1 : 1)).map(([, app]) => app);
}
