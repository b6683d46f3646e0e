// Line drawings on a grid of 16 by 16.

import { h } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const PATHS = {
  check: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  cross: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  up: `${RING}M8 11V5.2M5.6 7.4L8 5l2.4 2.4`,
  pause: `${RING}M6.5 5.8v4.4M9.5 5.8v4.4`,
  dash: `${RING}M5.3 8h5.4`,
  info: `${RING}M8 7.5V11M8 5v.1`,
  question: `${RING}M6.3 6.4a1.7 1.7 0 1 1 2.4 1.6c-.5.2-.7.5-.7 1M8 11.2v.1`,
  ring: RING,
  spinner: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  warning: "M8 2.2l6.3 11.3H1.7zM8 6.5v3M8 11.5v.1",
  chevron: "M6 4l4 4-4 4",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5L14 14",
  theme: `${RING}M8 1.75v12.5M8 5h4.8M8 8h6M8 11h4.8`,
};

export function icon(name) {
  return h(
    "svg",
    { class: `icon ${name}-icon`, viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: PATHS[name] }),
  );
}
