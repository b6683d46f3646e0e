// One page of the list.

import { h } from "../lib/dom.js";
import { repoName, shortCluster } from "../lib/format.js";
import { appLink } from "../lib/route.js";
import { ago, revision, status, tag } from "../parts/labels.js";

const COLUMNS = [
  { label: "Application", sort: "", direction: "ascending" },
  { label: "Sync", sort: "sync", direction: "other" },
  { label: "Health", sort: "health", direction: "other" },
  { label: "Last operation", sort: "operation", direction: "descending" },
  { label: "Source", class: "from-wide" },
  { label: "Destination", class: "from-wide" },
];

export function appTable(apps, { homeNamespace, sort, onSort }) {
  const heading = (column) =>
    h(
      "th",
      {
        scope: "col",
        class: column.class,
        "aria-sort": column.sort === sort && column.direction ? column.direction : null,
      },
      column.direction
        ? h("button", { class: "plain", onclick: () => onSort(column.sort) }, column.label)
        : column.label,
    );
  return h(
    "table",
    { class: "rows apps", "aria-label": "Applications" },
    h("thead", null, h("tr", null, COLUMNS.map(heading))),
    h(
      "tbody",
      null,
      apps.map((app) => row(app, homeNamespace)),
    ),
  );
}

function row(app, homeNamespace) {
  const [source, ...others] = app.sources;
  const error = app.conditions.find(({ type }) => type.endsWith("Error"));
  const dependency = app.conditions.find(({ type }) => type === "DependencyWarning");
  const link = h("a", { href: appLink(app) }, app.namespace === homeNamespace ? app.name : app.id);
  const onclick = (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = appLink(app);
  };
  return h(
    "tr",
    { key: app.id, onclick },
    h("th", { scope: "row" }, link, h("small", null, app.project, app.autoSync && " · auto-sync", app.applicationSet && ` · set ${app.applicationSet}`)),
    h(
      "td",
      null,
      status(app.sync),
      error ? h("small", { class: "bad", title: error.message }, error.type) : drift(app),
      app.pause && h("small", { class: "warn", title: `${app.pause.by}: ${app.pause.reason}` }, "Paused"),
      dependency && h("small", { class: "warn", title: dependency.message }, "Dependency not ready"),
      app.awaitingApproval && h("small", { class: "warn" }, "Deletions held"),
    ),
    h("td", null, status(app.deleting ? "Deleting" : app.health)),
    h("td", { class: "last-operation" }, operation(app)),
    h(
      "td",
      { class: "from-wide" },
      source && [source.chart || source.path, others.length > 0 && [" ", tag(`+${others.length}`)]],
      source && h("small", { title: source.repoUrl }, repoName(source.repoUrl), " ", revision(source.revision)),
    ),
    h("td", { class: "from-wide" }, app.destinationNamespace, h("small", null, shortCluster(app.cluster))),
  );
}

const drift = (app) => app.outOfSync > 0 && h("small", null, `${app.outOfSync} of ${app.resources} differ`);

function operation(app) {
  if (!app.operation) return h("span", { class: "muted" }, "None yet");
  const message = app.operation === "Succeeded" ? "" : app.operationMessage;
  return [
    status(app.operation),
    h("span", { class: "muted" }, " ", ago(app.operationFinishedAt)),
    message && h("small", { class: "clipped", title: message }, message),
  ];
}
