// What a user can ask of an app. A dialog keeps what it opened with, so what is confirmed is what was read.

import { appPath, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, shortRevision } from "../lib/format.js";
import { ask, checkbox, toast } from "../parts/dialog.js";
import { ago, objectName, status, tag } from "../parts/labels.js";
import { notice } from "../parts/states.js";

/** A button that cannot be used stays within reach of the keyboard, and says why when it is pressed. */
export function actionButton(label, whyNot, act, look = "") {
  const onclick = () => (whyNot ? toast(whyNot, "warn") : act());
  const title = whyNot && capitalized(whyNot);
  return h("button", { key: label, class: look, "aria-disabled": Boolean(whyNot), title, onclick }, label);
}

export async function post(app, action, body, done) {
  await request(appPath(app, action), { body });
  toast(done);
}

export function refresh(app, hard) {
  post(app, "refresh", { hard }, "Refresh requested").catch((error) => toast(error.message, "bad"));
}

export function askToSync(app) {
  const selection = objectChoice(app);
  const revisionField = (source) =>
    h(
      "label",
      { class: "field" },
      app.sources.length > 1 ? `Revision of ${source.chart || source.path || source.repoUrl}` : "Revision",
      h("input", { name: "revision", placeholder: source.targetRevision || "HEAD", autocomplete: "off" }),
    );
  ask({
    title: `Sync ${app.name}`,
    confirm: "Sync",
    content: [
      app.sources.map(revisionField),
      checkbox("prune", "Prune", "Deletes the objects that are no longer in the source."),
      checkbox("dryRun", "Dry run", "Has the cluster check the change, and changes nothing."),
      selection,
    ],
    submit(form) {
      const typed = form.getAll("revision").map((text) => text.trim());
      const resources = form.getAll("resource").map((ref) => JSON.parse(ref));
      if (selection.open && !resources.length) throw new Error("Choose some objects, or close their list to sync all");
      const body = {
        prune: form.has("prune"),
        dryRun: form.has("dryRun"),
        revisions: typed.some(Boolean) ? typed : [],
        resources: selection.open ? resources : [],
      };
      return post(app, "sync", body, body.dryRun ? "Dry run requested" : "Sync requested");
    },
  });
}

function objectChoice(app) {
  const list = h("div", { class: "objects" });
  const choice = (node) => {
    const label = [
      objectName(node.ref),
      " ",
      node.requiresPruning ? tag("prune", "bad") : node.sync === "OutOfSync" && status(node.sync),
    ];
    return checkbox("resource", label, "", { value: JSON.stringify(node.ref) });
  };
  const ontoggle = ({ target }) => {
    if (!target.open) return;
    list.replaceChildren("Loading…");
    request(appPath(app, "tree")).then(
      ({ nodes }) => list.replaceChildren(...nodes.filter((node) => !node.hook).map(choice)),
      (error) => list.replaceChildren(notice(error.message, "bad")),
    );
  };
  return h("details", { ontoggle }, h("summary", null, "Only some objects, without hooks"), list);
}

export function askToTerminate(app) {
  ask({
    title: `Terminate the operation of ${app.name}?`,
    confirm: "Terminate",
    danger: true,
    content: h("p", null, "Nothing more is applied, and running hooks are deleted. What has been applied stays."),
    submit: () => post(app, "terminate", {}, "Termination requested"),
  });
}

export function askToRollBack(app, entry) {
  const revisions = entry.sources.map((source) => shortRevision(source.revision)).join(", ");
  ask({
    title: `Roll ${app.name} back to ${revisions}?`,
    confirm: "Roll back",
    danger: true,
    content: [
      h("p", null, "This syncs what was deployed ", ago(entry.deployedAt), ". No hooks run."),
      checkbox("prune", "Prune", "Deletes the objects that this revision did not have."),
    ],
    submit: (form) => post(app, "rollback", { id: entry.id, prune: form.has("prune") }, "Rollback requested"),
  });
}
