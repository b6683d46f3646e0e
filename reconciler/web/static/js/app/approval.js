// The answer to a hold. The dialog keeps the hold that it opened with, and the server refuses it if that has changed.

import { draw, h } from "../lib/dom.js";
import { count, refId } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { tag } from "../parts/labels.js";
import { notice } from "../parts/states.js";
import { post } from "./actions.js";

const TAKEN_AT_FIRST = 5; // beside those that hold data, which are never folded away
const CAUSES = new Map([
  ["Recreate", "to be deleted and created again"],
  ["AppDeletion", "goes with the app"],
]);
const APP_DELETION =
  "The app is being deleted, and no answer stops that. Nothing goes until every held object has an answer. " +
  "Then the app's other objects go too.";
const SET_REMOVAL = "An app with the resources finalizer takes its objects along.";

const isVolume = ({ group, kind }) => !group && ["PersistentVolumeClaim", "PersistentVolume"].includes(kind);
const canBeKept = ({ cause }) => cause !== "Recreate";
const fullName = ({ namespace, name }) => (namespace ? `${namespace}/${name}` : name);

export function askToApprove(app, { deletions, unlisted, stopsSync }) {
  const choice = new Choice(deletions, unlisted);
  const answer = (keep) => {
    const { chosen } = choice;
    // To the server, an empty list means every object.
    if (!chosen.length) throw new Error("Tick the objects that your answer is for");
    const recreated = keep && chosen.find((each) => !canBeKept(each));
    if (recreated) {
      const name = `${recreated.ref.kind} ${fullName(recreated.ref)}`;
      throw new Error(`${name} cannot be released, since Git still has it. Untick it, or undo the change in Git.`);
    }
    const { awaitingApproval: shown, specDigest } = app;
    const body = { shown, specDigest, resources: chosen.map(({ ref }) => ref), keep };
    const objects = count(chosen.length, "object");
    return post(app, "approve", body, keep ? `Keeping ${objects}` : `Approved the deletion of ${objects}`);
  };
  ask({
    title: `Held deletions of ${app.name}`,
    look: "approval",
    confirm: "Approve and delete",
    danger: true,
    content: [
      stopsSync && !app.isSet && notice("The whole sync is held, not only these deletions."),
      app.isSet ? notice(SET_REMOVAL) : app.deleting && notice(APP_DELETION),
      choice.view(),
    ],
    submit: () => answer(false),
    other: deletions.some(canBeKept) && { label: `Keep and release from the ${app.isSet ? "set" : "app"}`, submit: () => answer(true) },
  });
}

/** The objects with their checkboxes, of which none is ticked at first. */
class Choice {
  #all = h("input", { type: "checkbox", onchange: ({ target }) => this.#tick(() => target.checked) });
  #tally = h("p", { class: "tally", role: "status" });
  #rows;
  #unlisted;

  constructor(deletions, unlisted) {
    this.#unlisted = unlisted;
    this.#rows = deletions.map((deletion) => ({
      deletion,
      box: h("input", { type: "checkbox", onchange: () => this.#update() }),
      note: h("small", { class: "bad" }),
    }));
    this.#update();
  }

  get chosen() {
    return this.#rows.filter(({ box }) => box.checked).map(({ deletion }) => deletion);
  }

  view() {
    const [rows, unlisted] = [this.#rows, this.#unlisted];
    const isMixed = new Set(rows.map(({ deletion }) => deletion.data)).size > 1;
    const onclick = () => this.#tick(({ data }) => !data);
    return [
      rows.length > 1 &&
        h(
          "div",
          { class: "bulk" },
          h("label", { class: "choice" }, this.#all, `All ${count(rows.length, unlisted ? "listed object" : "object")}`),
          isMixed && h("button", { type: "button", class: "link", onclick }, "Only those without data"),
        ),
      h("ul", { class: "deletions", "aria-label": "Held deletions" }, rows.map(row)),
      unlisted > 0 && h("small", null, `Listed once these have an answer: ${count(unlisted, "more object")}.`),
      this.#tally,
    ];
  }

  #tick(isChosen) {
    for (const { deletion, box } of this.#rows) box.checked = isChosen(deletion);
    this.#update();
  }

  #update() {
    const { chosen } = this;
    const byId = (parts) => new Map(parts.map(({ ref }) => [refId(ref), ref]));
    const lost = byId([...chosen, ...chosen.flatMap(({ takes }) => takes)]);
    const [along, volumes] = [lost.size - chosen.length, [...lost.values()].filter(isVolume).length];
    const left = this.#rows.filter(({ deletion }) => !lost.has(refId(deletion.ref))).length + this.#unlisted;
    this.#all.checked = chosen.length === this.#rows.length;
    this.#all.indeterminate = chosen.length > 0 && !this.#all.checked;
    for (const { deletion, box, note } of this.#rows) {
      const goesAnyway = !box.checked && lost.has(refId(deletion.ref));
      draw(note, goesAnyway && "Not ticked, but deleting a ticked object takes it along.");
    }
    draw(
      this.#tally,
      h("b", null, `${chosen.length} of ${this.#rows.length} ticked.`),
      along > 0 && ` Deleting takes along ${count(along, "more object")}.`,
      volumes > 0 && h("b", { class: "loss" }, ` The data of ${count(volumes, "volume")} would be lost.`),
      left > 0 && chosen.length > 0 && ` ${left} ${left === 1 ? "stays" : "stay"} held.`,
    );
  }
}

function row({ deletion: { ref, cause, data, reasons, takes }, box, note }) {
  const label = h("span", null, subject(ref, data), CAUSES.has(cause) && [" ", tag(CAUSES.get(cause), "warn")]);
  return h(
    "li",
    { class: data && "bad" },
    h("label", { class: "choice" }, box, label),
    h("div", null, note, because(reasons), takes.length > 0 && takenAlong(takes)),
  );
}

function subject(ref, data) {
  const name = [h("span", { class: "muted" }, ref.kind), " ", h("b", null, fullName(ref))];
  return [h("span", { class: "object" }, name), data && [" ", tag("data", "loss")]];
}

const because = (reasons) => reasons.map((text) => h("small", { class: "message" }, `Held: ${text}`));

function takenAlong(takes) {
  const item = ({ ref, reasons }) => h("li", null, subject(ref, isVolume(ref)), because(reasons));
  const first = Math.max(TAKEN_AT_FIRST, takes.findLastIndex(({ ref }) => isVolume(ref)) + 1);
  const rest = takes.slice(first);
  const doubted = rest.filter(({ reasons }) => reasons.length > 0).length;
  const more = `${rest.length} more${doubted ? `, ${doubted} of them with a reason to stay` : ""}`;
  return h(
    "div",
    { class: "taken" },
    h("h3", null, `Takes along ${count(takes.length, "object")}`),
    h("ul", null, takes.slice(0, first).map(item)),
    rest.length > 0 && h("details", null, h("summary", null, more), h("ul", null, rest.map(item))),
  );
}
