// Asks before an action, and tells how it went.

import { draw, h } from "../lib/dom.js";
import { capitalized } from "../lib/format.js";
import { notice } from "./states.js";

const TOAST_TIME = 6000;

/** `submit(FormData)` may throw, which keeps the dialog open with the reason. `other` is a second `{label, submit}`. */
export function ask({ title, content, confirm, danger = false, submit, other, look }) {
  const problem = h("div", { role: "alert" });
  const go = h("button", { class: danger ? "danger" : "primary", autofocus: !danger }, confirm);
  const otherwise = other && h("button", { class: "other" }, other.label);
  const cancel = h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    draw(problem);
    try {
      await (event.submitter === otherwise ? other.submit : submit)(new FormData(event.target));
      dialog.close();
    } catch (error) {
      draw(problem, notice(capitalized(error.message), "bad"));
      go.ariaDisabled = null;
    }
  };
  // Enter in a field presses the first button, which must not pick an answer or destroy anything.
  const onkeydown = (event) => {
    if ((danger || other) && event.key === "Enter" && event.target.matches("input")) event.preventDefault();
  };
  const footer = h("footer", null, cancel, otherwise, go);
  const dialog = h(
    "dialog",
    { class: look, "aria-labelledby": "dialog-title", onclose: () => dialog.remove() },
    h("form", { onsubmit, onkeydown }, h("h2", { id: "dialog-title" }, title), content, problem, footer),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function checkbox(name, label, hint, { checked = false, value } = {}) {
  const input = h("input", { type: "checkbox", name, checked, value });
  return h("label", { class: "choice" }, input, h("span", null, label, hint && h("small", null, hint)));
}

export function toast(text, tone = "good") {
  const element = h("p", { class: `toast ${tone}` }, capitalized(text));
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_TIME);
}
