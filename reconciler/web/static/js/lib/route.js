// Addresses. All is in the fragment: #/?q=shop is the list, #/apps/NAMESPACE/NAME/TAB an app, and #/sets/… a set.

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, section, namespace, name, tab = ""] = path.split("/");
  const app = ["apps", "sets"].includes(section) && name ? { namespace, name, isSet: section === "sets" } : null;
  return { app, tab, query: Object.fromEntries(new URLSearchParams(query)) };
}

function withQuery(path, query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text ? `${path}?${text}` : path;
}

export const listLink = (query = {}) => withQuery("#/", query);

export function appLink({ namespace, name, isSet }, tab = "", query = {}) {
  return withQuery(`#/${isSet ? "sets" : "apps"}/${namespace}/${name}${tab && `/${tab}`}`, query);
}

/** The token of a sign-in link, which leaves the address bar and the tab's history. */
export function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", listLink());
  return token;
}
