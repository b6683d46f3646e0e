// The logs of a Pod, workload or hook, in a dialog.

import { appPath } from "../lib/api.js";
import { draw, h, redrawing } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { readOnce } from "../lib/stream.js";
import { toast } from "../parts/dialog.js";
import { notice } from "../parts/states.js";

const MOST_LINES = 2000;
const isPod = ({ ref }) => ref.kind === "Pod" && !ref.group;
const hasPods = (node) => isPod(node) || node.children.some(hasPods);

/** A child app's Pods are read on its own page. */
export const hasLogs = (node) => !node.app && (hasPods(node) || (node.hook && node.ref.kind === "Job"));

export function showLogs({ summary: app, refusals }, ref) {
  if (refusals.log) return toast(refusals.log, "warn");
  const resource = `${ref.group}:${ref.kind}:${ref.namespace && `${ref.namespace}/`}${ref.name}`;
  const query = { resource, container: "", previous: false, follow: false };
  const names = new Set();
  let reading;

  async function load() {
    reading?.abort();
    const { signal } = (reading = new AbortController());
    const log = { lines: [], notes: [], several: false, dropped: false, ended: false, error: null };
    const redraw = redrawing(() => render(log), 60_000, signal);
    render(log);
    try {
      await readOnce(appPath(app, "logs", query), signal, (message) => {
        for (const { name } of message.containers ?? []) names.add(name);
        take(log, message);
        redraw();
      });
    } catch (error) {
      if (!log.ended) log.error = error;
    }
    redraw();
  }

  function render({ lines, notes, dropped, ended, error }) {
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    const options = [...names].map((name) => h("option", { key: name, value: name }, name));
    draw(containers, h("option", { key: "" }, "All containers"), options);
    draw(
      status,
      error && notice(capitalized(error.message), "bad"),
      notes.map((note) => notice(note, "warn")),
      dropped && h("p", { class: "muted" }, `Only the last ${MOST_LINES} lines are kept.`),
      !error && !ended && h("p", { class: "muted" }, query.follow ? "Following…" : "Loading…"),
      ended && query.follow && h("p", { class: "muted" }, "The log has ended."),
      ended && !lines.length && !notes.length && h("p", { class: "muted" }, "The log is empty."),
    );
    draw(text, lines.join("\n"));
    if (atEnd) text.scrollTop = text.scrollHeight;
  }

  const change = (changes) => {
    Object.assign(query, changes);
    load();
  };
  const toggle = (name, label) => {
    const input = h("input", { type: "checkbox", onchange: () => change({ [name]: input.checked }) });
    return h("label", null, input, label);
  };
  const containers = h("select", {
    "aria-label": "Container",
    onchange: () => change({ container: containers.selectedIndex ? containers.value : "" }),
  });
  const status = h("div", { role: "status" });
  const text = h("pre", { class: "log", tabindex: 0, "aria-label": "Log" });
  const close = () => dialog.close();
  const onclose = () => {
    reading.abort();
    removeEventListener("hashchange", close);
    dialog.remove();
  };
  const dialog = h(
    "dialog",
    { class: "logs", "aria-labelledby": "dialog-title", onclose },
    h("h2", { id: "dialog-title" }, `Logs of ${ref.kind} ${ref.name}`),
    h("div", { class: "log-options" }, containers, toggle("previous", "Previous run"), toggle("follow", "Follow")),
    status,
    text,
    h("footer", null, h("button", { onclick: close, autofocus: true }, "Close")),
  );
  addEventListener("hashchange", close);
  document.body.append(dialog);
  dialog.showModal();
  load();
}

function take(log, message) {
  if (message.type === "start") Object.assign(log, { several: message.containers.length > 1, notes: message.notes });
  else if (message.type === "note") log.notes.push(message.text);
  else if (message.type === "end") log.ended = true;
  else if (message.type === "lines") {
    const prefix = log.several ? `[${message.container.pod}/${message.container.name}] ` : "";
    const lines = log.lines.concat(message.lines.map((line) => prefix + line));
    log.dropped ||= lines.length > MOST_LINES;
    log.lines = lines.slice(-MOST_LINES);
  }
}

/** A failed hook's, in an explanation. */
export function lastLines({ container, lines }) {
  return [
    h("p", { class: "muted" }, `Last lines of ${container.pod}/${container.name}:`),
    h("pre", { class: "log" }, lines.join("\n")),
  ];
}
