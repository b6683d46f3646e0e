// What stands in for content that is loading, empty or out of reach.

import { h } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { icon } from "./icons.js";
import { prose } from "./labels.js";

const TITLES = { 0: "No connection", 403: "No access", 404: "Not found", 503: "Not ready" };

export function loading(what) {
  return h(
    "div",
    { class: "placeholder", role: "status" },
    h("p", { class: "status busy" }, icon("spinner"), `Loading ${what}…`),
  );
}

export function empty(title, ...advice) {
  return h(
    "div",
    { class: "placeholder" },
    h("strong", null, title),
    advice.map((part) => h("p", null, part)),
  );
}

export function failed(error, ...more) {
  return h(
    "div",
    { class: "placeholder", role: "alert" },
    h("strong", { class: "status bad" }, icon("cross"), TITLES[error.status] ?? "That failed"),
    h("p", { class: "message" }, capitalized(error.message)),
    more,
  );
}

export function notice(text, tone = "warn") {
  return h(
    "p",
    { class: `notice ${tone}` },
    icon(tone === "quiet" ? "info" : "warning"),
    h("span", { class: "message" }, prose(text)),
  );
}

export function reconnecting(error) {
  const text = `Reconnecting. What you see may be out of date: ${error?.message}`;
  return h("div", { key: "connection", class: "connection", role: "status" }, error && notice(text));
}

/** The view of a Polled's value. After a failure the last value stays, and is marked as old. */
export function whenLoaded(polled, what, view) {
  const { value, error } = polled;
  if (!value)
    return error ? failed(error, h("button", { onclick: () => polled.reload() }, "Try again")) : loading(what);
  return [
    error && notice(`This may be out of date: ${error.message}`),
    view(value),
    value.notes.map((note) => notice(capitalized(note), "quiet")),
  ];
}
