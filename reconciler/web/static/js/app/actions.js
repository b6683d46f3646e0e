// What a user can ask of an app. A dialog keeps what it opened with, and the server refuses it if that has changed.

import { appPath, request } from "../lib/api.js";
import { draw, h } from "../lib/dom.js";
import { capitalized, count, destination, shortRevision } from "../lib/format.js";
import { sleep } from "../lib/waiting.js";
import { ask, checkbox, toast } from "../parts/dialog.js";
import { ago, fact, objectName, sourceText, status, tag } from "../parts/labels.js";
import { notice } from "../parts/states.js";
import { operationFacts } from "./timeline.js";

const REFRESH_TIMEOUT = 30_000;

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

/** `diff` is the one on the page, if any. It is what the user has read, even where the status says otherwise. */
export function askToSync(app, diff) {
  const selection = objectChoice(app);
  const compared = app.sources.map((source) => source.revision);
  const shown = diff?.isTarget ? diff.revisions : compared;
  const isKnown = shown.length > 0 && shown.every(Boolean);
  const revisionField = (source, index) =>
    h(
      "label",
      { class: "field" },
      app.sources.length > 1 ? `Revision of ${source.chart || source.path || source.repoUrl}` : "Revision",
      h("input", {
        name: "revision",
        value: diff && !diff.isTarget && diff.revisions[index],
        placeholder: isKnown ? shortRevision(shown[index]) : `The newest of ${source.targetRevision || "HEAD"}`,
        autocomplete: "off",
      }),
    );
  const dialog = ask({
    title: `Sync ${app.name}`,
    confirm: "Sync",
    content: [
      subject(
        app,
        app.sources.map((source, index) => ({ ...source, revision: diff && !diff.isTarget ? "" : shown[index] })),
      ),
      app.sources.map(revisionField),
      checkbox("prune", "Prune", "Deletes the objects that are no longer in the source."),
      checkbox("dryRun", "Dry run", "Has the cluster check the change, and changes nothing."),
      selection,
    ],
    async submit(form) {
      const typed = form.getAll("revision").map((text) => text.trim());
      const resources = form.getAll("resource").map((ref) => JSON.parse(ref));
      if (selection.open && !resources.length) throw new Error("Choose some objects, or close their list to sync all");
      const body = {
        prune: form.has("prune"),
        dryRun: form.has("dryRun"),
        revisions: typed.some(Boolean) ? typed : [],
        resources,
        specDigest: (diff ?? app).specDigest,
        shownRevisions: isKnown ? shown : [],
      };
      // A diff reads the repository itself, so it can be ahead of the status that the server checks against.
      if (isKnown && String(shown) !== String(compared) && !typed.every(Boolean)) {
        if (body.dryRun) body.revisions = typed.map((text, index) => text || shown[index]);
        else await refreshed(app);
        if (!dialog.open) return;
      }
      return post(app, "sync", body, body.dryRun ? "Dry run requested" : "Sync requested");
    },
  });
}

async function refreshed(app) {
  const signal = AbortSignal.timeout(REFRESH_TIMEOUT);
  let { summary } = await request(appPath(app, "refresh"), { body: {} });
  while (summary.refreshing && !signal.aborted) {
    await sleep(300, signal);
    ({ summary } = await request(appPath(app)));
  }
}

function subject(app, sources) {
  const facts = [...sources.map((source) => fact("Source", sourceText(source))), fact("Destination", destination(app))];
  return h("dl", { class: "facts" }, facts);
}

/** What is ticked stays ticked, and is counted, while the list is folded. */
function objectChoice(app) {
  const summary = h("summary", null, "Only some objects, without hooks");
  const ticked = () => list.querySelectorAll(":checked").length;
  const onchange = () => draw(summary, `Only ${ticked() ? count(ticked(), "object") : "some objects"}, without hooks`);
  const list = h("div", { class: "objects", onchange });
  const choice = (node) => {
    const label = [
      objectName(node.ref),
      " ",
      node.requiresPruning ? tag("prune", "bad") : node.sync === "OutOfSync" && status(node.sync),
    ];
    const { namespace } = node.ref;
    return checkbox("resource", label, namespace !== app.destinationNamespace && namespace, { value: JSON.stringify(node.ref) });
  };
  const ontoggle = ({ target }) => {
    if (!target.open || list.querySelector("input")) return;
    list.replaceChildren("Loading…");
    request(appPath(app, "tree")).then(
      ({ nodes }) => list.replaceChildren(...nodes.filter((node) => !node.hook).map(choice)),
      (error) => list.replaceChildren(notice(error.message, "bad")),
    );
  };
  return h("details", { ontoggle }, summary, list);
}

export function askToTerminate(app, timeline) {
  ask({
    title: `Terminate the operation of ${app.name}?`,
    confirm: "Terminate",
    danger: true,
    content: [
      h("p", { class: "muted message" }, operationFacts(timeline)),
      h("p", null, "Nothing more is applied, and running hooks are deleted. What has been applied stays."),
    ],
    submit: () => post(app, "terminate", { operationId: app.operationId }, "Termination requested"),
  });
}

export function askToRollBack(app, entry) {
  const shownRevisions = entry.sources.map((source) => source.revision);
  const pauses = app.autoSync && !app.pause;
  const shown = { id: entry.id, specDigest: app.specDigest, shownRevisions };
  ask({
    title: `Roll ${app.name} back to ${shownRevisions.map(shortRevision).join(", ")}?`,
    confirm: "Roll back",
    danger: true,
    content: [
      subject(app, entry.sources),
      h("p", null, "This syncs what was deployed ", ago(entry.deployedAt), ". No hooks run."),
      checkbox("prune", "Prune", "Deletes the objects that this revision did not have."),
      pauses && h("p", null, "Auto-sync would undo it, so the app is paused too. Press Resume once the source is mended."),
      pauses && reasonField(false),
    ],
    submit: (form) =>
      post(app, "rollback", { ...shown, prune: form.has("prune"), reason: form.get("reason") ?? "" }, "Rollback requested"),
  });
}

const reasonField = (required) =>
  h("label", { class: "field" }, "Reason", h("input", { name: "reason", required, maxlength: 500, autocomplete: "off" }));

export function askToPause(app) {
  ask({
    title: `Pause ${app.name}?`,
    confirm: "Pause",
    content: [
      h("p", null, "Auto-sync and self-heal start no sync. A running sync goes on, and manual syncs work."),
      reasonField(true),
    ],
    submit: (form) => post(app, "pause", { reason: form.get("reason") }, "Paused"),
  });
}

export function askToResume(app) {
  const undoes = app.autoSync && app.rolledBack;
  ask({
    title: `Resume ${app.name}?`,
    confirm: "Resume",
    danger: undoes,
    content: [
      h("p", { class: "message" }, `Paused by ${app.pause.by} `, ago(app.pause.since), `: ${app.pause.reason}`),
      undoes && notice("The source has not changed since the rollback, so auto-sync will undo the rollback."),
    ],
    submit: () => post(app, "resume", { shown: app.pause }, "Resumed"),
  });
}
