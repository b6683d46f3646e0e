// What a sync would change, object by object.

import { appPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capitalized, count, refId } from "../lib/format.js";
import { Polled } from "../lib/polled.js";
import { appLink } from "../lib/route.js";
import { icon } from "../parts/icons.js";
import { ago, objectName, revision, status, tag } from "../parts/labels.js";
import { empty, notice, whenLoaded } from "../parts/states.js";
import { comparison } from "./comparison.js";

const POLL = 30_000;
const OPEN_AT_FIRST = 10;
const TONES = { create: "good", update: "warn", prune: "bad", keep: "quiet" };

export class DiffView {
  #toggled = new Set();
  #unfolded = new Set();
  #revision = null;
  #compared = null;

  constructor(key, redraw) {
    Object.assign(this, { key, redraw });
    this.choose("");
  }

  /** "" stands for the app's targetRevision. */
  choose(wanted) {
    if (wanted === this.#revision) return;
    this.#revision = wanted;
    this.preview?.stop();
    this.preview = new Polled(appPath(this.key, "diff", wanted ? { revision: wanted } : {}), POLL, this.redraw);
    this.preview.dependOn(this.#compared);
  }

  /** A diff is costly, so only some news has it made again. */
  notice({ specDigest, sync, sources, outOfSync, resources, operation, refreshing }) {
    this.dependOn({ specDigest, sync, sources, outOfSync, resources, operation, refreshing });
  }

  dependOn(state) {
    this.#compared = state;
    this.preview.dependOn(state);
  }

  /** What the diff on the page is of, or null while there is none. */
  get shown() {
    const { value, askedAt } = this.preview;
    return value && { revisions: value.revisions, specDigest: askedAt.specDigest, isTarget: !this.#revision };
  }

  view({ summary: app }) {
    const onsubmit = (event) => {
      event.preventDefault();
      location.hash = appLink(app, "diff", { revision: event.target.elements.revision.value.trim() });
    };
    const form = h(
      "form",
      { class: "diff-bar", onsubmit },
      h("p", { class: "muted" }, this.preview.value && totals(this.preview.value, this.#revision)),
      this.preview.isOld && status("Refreshing", "", "Updating"),
      h("input", {
        key: this.#revision,
        name: "revision",
        placeholder: "Another revision",
        "aria-label": "Another revision",
        autocomplete: "off",
      }),
      h("button", null, "Compare"),
      this.#revision && h("a", { href: appLink(app, "diff") }, "Back to the target"),
    );
    return [form, whenLoaded(this.preview, "the diff", (preview) => this.#objects(preview))];
  }

  #objects({ objects, unchanged, hooks, holds, errors }) {
    const [source, unit] = this.key.isSet ? ["template", "app"] : ["source", "object"];
    const same = empty("No differences", `The cluster matches the ${source} in ${count(unchanged, unit)}.`);
    return [
      errors.map((text) => notice(capitalized(text), "bad")),
      holds.map((text) => notice(`The prunes would be held: ${text}`)),
      objects.map((object, index) => this.#object(object, index < OPEN_AT_FIRST)),
      !objects.length && !errors.length && h("div", { class: "card" }, same),
      hooks.length > 0 && hookList(hooks),
    ];
  }

  #object(object, openAtFirst) {
    const id = object.app + refId(object.ref);
    const open = openAtFirst !== this.#toggled.has(id);
    const toggle = () => {
      if (!this.#toggled.delete(id)) this.#toggled.add(id);
      this.redraw();
    };
    const unfold = () => {
      this.#unfolded.add(id);
      this.redraw();
    };
    return h(
      "section",
      { key: id, class: "card change" },
      h(
        "button",
        { class: "plain", "aria-expanded": open, onclick: toggle },
        h("i", { class: "twisty" }, icon("chevron")),
        objectName(object.ref),
        object.app && tag(object.app.includes("/appset/") ? object.app : `app ${object.app}`),
        tag(object.action, TONES[object.action]),
        object.held && tag("held", "warn"),
      ),
      object.problem && notice(capitalized(object.problem), "bad"),
      open && [
        object.note && notice(capitalized(object.note), "quiet"),
        object.changes.filter(({ manager }) => manager).map(blame),
        comparison(object, this.#unfolded.has(id), unfold),
      ],
    );
  }
}

function totals({ objects, unchanged, revisions }, asked) {
  const actions = [...Map.groupBy(objects, ({ action }) => action)].map(
    ([action, all]) => `${all.length} to ${action}`,
  );
  const at = revisions.map((each) => [" ", revision(each)]);
  return [[...actions, `${unchanged} unchanged`].join(", "), at.length > 0 && " at ", asked !== revisions[0] && asked, at];
}

function blame({ path, manager, changedAt }) {
  return h(
    "p",
    { class: "blame muted" },
    h("code", null, path),
    " was set by ",
    h("b", null, manager),
    " ",
    ago(changedAt),
  );
}

function hookList(hooks) {
  const item = ({ ref, phase, wave }) => h("li", null, objectName(ref), h("small", null, `${phase}, wave ${wave}`));
  return h(
    "section",
    { key: "hooks", class: "card" },
    h("header", null, h("h2", null, "Hooks that a sync would run")),
    h("ul", { class: "hooks" }, hooks.map(item)),
  );
}
