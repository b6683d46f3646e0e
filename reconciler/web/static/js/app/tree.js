// The app's objects down to Pods, as a tree that the arrow keys walk.

import { h } from "../lib/dom.js";
import { count, refId } from "../lib/format.js";
import { appLink } from "../lib/route.js";
import { icon } from "../parts/icons.js";
import { lookOf, objectName, status, tag } from "../parts/labels.js";
import { empty, whenLoaded } from "../parts/states.js";
import { hasLogs } from "./logs.js";

const ROWS_AT_ONCE = 200;

export class TreeView {
  #collapsed = new Set();
  #focused = "";
  #filter = "";
  #limit = ROWS_AT_ONCE;

  constructor(render, showLogs, words = { title: "Resources", none: "The source has rendered no objects so far." }) {
    Object.assign(this, { render, showLogs, words });
  }

  view(tree) {
    const filter = h("input", {
      type: "search",
      value: this.#filter,
      placeholder: "Filter by name, kind or state",
      "aria-label": "Filter the resources",
      oninput: ({ target }) => {
        this.#filter = target.value;
        this.render();
      },
    });
    return h(
      "section",
      { key: "resources", class: "card", "aria-label": this.words.title },
      h("header", null, h("h2", null, this.words.title), filter),
      whenLoaded(tree, "the resources", ({ nodes }) => this.#list(nodes)),
    );
  }

  #list(nodes) {
    if (!nodes.length) return empty("No resources", this.words.none);
    const all = this.#rows(narrowed(nodes, this.#filter.toLowerCase().split(/\s+/)), null);
    if (!all.length) return empty("No resource matches");
    const rows = all.slice(0, this.#limit);
    const tabStop = rows.find(({ id }) => id === this.#focused) ?? rows[0];
    const more = () => {
      this.#limit += ROWS_AT_ONCE;
      this.render();
    };
    return [
      h(
        "div",
        { class: "tree", role: "tree", "aria-label": "Resources", onkeydown: (event) => this.#onKey(event, rows) },
        rows.map((row) => this.#item(row, row === tabStop)),
      ),
      all.length > rows.length &&
        h(
          "button",
          { class: "plain more", onclick: more },
          `Show more (${count(all.length - rows.length, "row")} left)`,
        ),
    ];
  }

  #rows(nodes, parent) {
    return nodes.flatMap((node, index) => {
      const id = `${parent?.id ?? ""} ${refId(node.ref)}`;
      const open = node.children.length ? !this.#collapsed.has(id) : null;
      const row = {
        node,
        id,
        parent,
        open,
        inChildApp: Boolean(parent?.inChildApp || parent?.node.app),
        level: (parent?.level ?? 0) + 1,
        position: index + 1,
        siblings: nodes.length,
      };
      return [row, ...(open ? this.#rows(node.children, row) : [])];
    });
  }

  #item(row, isTabStop) {
    const props = {
      key: row.id,
      role: "treeitem",
      tabindex: isTabStop ? 0 : -1,
      "aria-level": row.level,
      "aria-posinset": row.position,
      "aria-setsize": row.siblings,
      "aria-expanded": row.open,
      onfocus: () => (this.#focused = row.id),
      onclick: ({ target }) => {
        if (!target.closest("a, button") && getSelection().isCollapsed) this.#toggle(row);
      },
    };
    const onclick = () => this.showLogs(row.node.ref);
    const logs =
      !row.inChildApp &&
      hasLogs(row.node) &&
      h("button", { class: "link", tabindex: isTabStop ? 0 : -1, onclick }, "Logs");
    const guides = Array.from({ length: row.level - 1 }, () => h("i", { class: "guide" }));
    return h(
      "div",
      props,
      guides,
      h("i", { class: "twisty" }, row.open !== null && icon("chevron")),
      nodeText(row.node, logs),
    );
  }

  #toggle({ id, open }) {
    if (open) this.#collapsed.add(id);
    else this.#collapsed.delete(id);
    this.render();
  }

  #onKey(event, rows) {
    const items = event.currentTarget.children;
    const at = [...items].indexOf(event.target);
    const row = rows[at];
    const goTo = (index) => {
      items[index]?.focus();
      this.render();
    };
    const act = {
      ArrowDown: () => goTo(at + 1),
      ArrowUp: () => goTo(at - 1),
      Home: () => goTo(0),
      End: () => goTo(rows.length - 1),
      ArrowRight: () => (row.open ? goTo(at + 1) : this.#toggle(row)),
      ArrowLeft: () => (row.open ? this.#toggle(row) : goTo(rows.indexOf(row.parent))),
      Enter: () => (row.node.app ? location.assign(appLink(row.node.ref)) : this.#toggle(row)),
    }[event.key];
    if (!act || !row || event.altKey || event.metaKey) return;
    event.preventDefault();
    act();
  }
}

/** The nodes that match, with what they own and what owns them. */
function narrowed(nodes, terms) {
  return nodes.flatMap((node) => {
    const { sync, health } = node.app ?? node;
    const text = [node.ref.kind, node.ref.name, sync, health, ...node.images].join(" ").toLowerCase();
    if (terms.every((term) => text.includes(term))) return [node];
    const children = narrowed(node.children, terms);
    return children.length ? [{ ...node, children }] : [];
  });
}

function nodeText(node, logs) {
  const { ref, app, info, hook, requiresPruning, images, children } = node;
  const { sync, health } = app ?? node;
  const message = app ? app.failure || app.healthMessage : node.message;
  const facts = [info, !children.length && images.join(", ")].filter(Boolean).join(" · ");
  const tone = app?.failure ? "bad" : lookOf(health).tone;
  return [
    h(
      "div",
      { class: "node" },
      app ? h("a", { href: appLink(ref), tabindex: -1 }, objectName(ref)) : objectName(ref),
      app && node.sync === "OutOfSync" && !requiresPruning && tag("spec differs from the source"),
      hook && tag("hook"),
      requiresPruning && tag("not in the source", "bad"),
      h("span", { class: "muted" }, facts),
      logs,
      message && tone !== "good" && h("small", { class: `message ${tone === "bad" ? tone : ""}` }, message),
    ),
    h(
      "div",
      { class: "node-states" },
      h("span", null, sync && status(sync)),
      h("span", null, health && status(health)),
    ),
  ];
}
