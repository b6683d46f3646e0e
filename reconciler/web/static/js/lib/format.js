// How values read.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export function duration(from, to, parts = 2) {
  const seconds = Math.max(0, Math.floor(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000));
  const first = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const amounts = UNITS.map(
    ([unit, size], index) => Math.floor((seconds % (UNITS[index - 1]?.[1] ?? Infinity)) / size) + unit,
  );
  return amounts.slice(first, first + parts).join(" ");
}

export function localTime(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return time;
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const shortRevision = (revision) => (/^[0-9a-f]{40,64}$/.test(revision) ? revision.slice(0, 7) : revision);

export const shortCluster = (cluster) =>
  cluster === "https://kubernetes.default.svc" ? "in-cluster" : cluster.replace(/^https:\/\//, "");

export const destination = (app) => [shortCluster(app.cluster), app.destinationNamespace].filter(Boolean).join(" / ");

export const repoName = (url) =>
  url
    .replace(/(\.git)?\/*$/, "")
    .split(/[/:]/)
    .pop();

export const refId = ({ group, kind, namespace, name }) => [group, kind, namespace, name].join("/");

/** A message may start with a name, which must stay as it is. */
export const capitalized = (text) =>
  text.replace(/^(an?|another|no|that|the|there|this|too|what) /, (word) => word[0].toUpperCase() + word.slice(1));

export const userName = (name) => name.replace(/^system:serviceaccount:(.*):/, "$1/");
