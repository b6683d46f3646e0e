// The bar at the top: who is signed in, and the theme.

import { draw, h } from "../lib/dom.js";
import { userName } from "../lib/format.js";
import { listLink } from "../lib/route.js";
import { signOut, token } from "../lib/token.js";
import { icon } from "./icons.js";
import { tag } from "./labels.js";

const THEME = "lockstep-theme";
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(THEME, root.dataset.theme);
}

export function drawBar(session) {
  const label = "Switch between light and dark";
  draw(
    document.getElementById("bar"),
    h("a", { class: "brand", href: listLink() }, h("img", { src: "static/logo.svg", alt: "" }), "Lockstep"),
    session?.shadow && tag("Shadow mode: writes nothing", "warn"),
    h("span", { class: "user muted", title: session?.user }, session && userName(session.user)),
    h("button", { class: "plain", "aria-label": label, title: label, onclick: switchTheme }, icon("theme")),
    session && token() && h("button", { class: "plain", onclick: signOut }, "Sign out"),
  );
}
