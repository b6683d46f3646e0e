// Small pieces of text: states, objects, revisions and times. A state has a shape of its own, not just a colour.

import { h } from "../lib/dom.js";
import { duration, localTime, shortRevision } from "../lib/format.js";
import { icon } from "./icons.js";

const LOOKS = new Map(
  [
    ["good", "check", "Synced", "Healthy", "Succeeded", "UpToDate"],
    ["bad", "cross", "Degraded", "Failed", "Error", "error"],
    ["warn", "up", "OutOfSync"],
    ["warn", "warning", "Missing", "Unfinished", "Warning", "warning"],
    ["warn", "pause", "Held"],
    ["busy", "spinner", "Progressing", "Running", "Terminating", "Deleting", "Refreshing"],
    ["busy", "info", "info"],
    ["quiet", "info", "Normal"],
    ["quiet", "pause", "Suspended"],
    ["quiet", "ring", "Pending"],
    ["quiet", "dash", "Skipped"],
  ].flatMap(([tone, shape, ...states]) => states.map((state) => [state, { tone, shape }])),
);

export const lookOf = (state) => LOOKS.get(state) ?? { tone: "quiet", shape: "question" };

export function status(state, extraClass = "", label = state) {
  const { tone, shape } = lookOf(state);
  return h("span", { class: `status ${tone} ${extraClass}` }, icon(shape), label);
}

export const badge = (state, of = "State") => status(state, "badge", state === "Unknown" ? `${of} unknown` : state);

export function statusIcon(state) {
  const { tone, shape } = lookOf(state);
  return h("span", { class: `status ${tone}`, role: "img", "aria-label": state, title: state }, icon(shape));
}

export const tag = (text, tone = "quiet") => h("span", { class: `tag ${tone}` }, text);

export function objectName({ kind, namespace, name }) {
  const title = `${kind} ${namespace && `${namespace}/`}${name}`;
  return h("span", { class: "object", title }, h("span", { class: "muted" }, kind), " ", h("b", null, name));
}

export const revision = (text) => text && h("code", { title: text }, shortRevision(text));

export function sourceText({ repoUrl, path, chart, targetRevision, revision: resolved }) {
  const target = targetRevision === resolved ? "" : targetRevision || "HEAD";
  const parts = [repoUrl.replace(/^https?:\/\//, ""), chart || (path === "." ? "" : path), target];
  return [parts.filter(Boolean).join(" · "), " ", revision(resolved)];
}

export const fact = (name, value) => h("div", null, h("dt", null, name), h("dd", null, value));

export function ago(time) {
  return time && h("time", { datetime: time, title: new Date(time).toLocaleString() }, `${duration(time, "", 1)} ago`);
}

const MARKED = /(`[^`]+`|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)/;

/** What stands in `backticks` is set as code, and a timestamp is put in the reader's time. */
export function prose(text) {
  const marked = (part) =>
    part.startsWith("`")
      ? h("code", null, part.slice(1, -1))
      : h("time", { datetime: part, title: part }, localTime(part));
  return text.split(MARKED).map((part, index) => (index % 2 ? marked(part) : part));
}
