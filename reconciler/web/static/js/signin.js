// The page that asks for a token.

import { h } from "./lib/dom.js";
import { capitalized } from "./lib/format.js";
import { notice } from "./parts/states.js";

export const isToken = (text) => /^[!-~]+$/.test(text);

export function signInPage(problem, onToken) {
  const onsubmit = (event) => {
    event.preventDefault();
    onToken(event.target.elements.token.value.trim());
  };
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", null, "Sign in"),
    h(
      "p",
      { class: "muted" },
      "Lockstep has no accounts of its own. Your Kubernetes token decides which apps you see and change.",
    ),
    h(
      "label",
      { class: "field" },
      "Token",
      h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
    ),
    h("div", { role: "alert" }, problem && notice(capitalized(problem), "bad")),
    h("button", { class: "primary" }, "Sign in"),
    h("h2", null, "How to get a token"),
    h("p", null, "For a ServiceAccount that has rights on Applications:"),
    h("pre", null, "kubectl create token NAME -n NAMESPACE"),
    h(
      "p",
      { class: "muted" },
      "An OIDC token that the cluster accepts works too. This browser keeps it for the session only.",
    ),
  );
}
