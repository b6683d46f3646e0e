// Builds elements, and patches the page to match them. A string only ever becomes a text node or an attribute.

const SVG_TAGS = new Set(["svg", "path"]);

/** `h("a", {href, onclick}, "text", [more], cond && child)`. `key` tells siblings apart from one draw to the next. */
export function h(tag, props, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.handlers = [];
  for (const [name, value] of Object.entries(props ?? {})) {
    if (name === "key") element.key = value;
    else if (name.startsWith("on")) setHandler(element, name, value);
    else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, value);
    else if (value || value === 0 || name === "alt") element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of nodesOf(children)) element.append(child);
  // Handlers and keys do not show in the markup, so equal markup proves nothing about them.
  element.hasHiddenState =
    element.handlers.length > 0 || "key" in element || [...element.children].some((child) => child.hasHiddenState);
  return element;
}

/** Makes `parent` hold `children`, and keeps the nodes that it can, with their focus, selection and scrolling. */
export function draw(parent, ...children) {
  patchChildren(parent, nodesOf(children));
}

function nodesOf(children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function setHandler(element, name, handler) {
  element[name] = handler;
  element.handlers.push(name);
}

function patchChildren(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => patch(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, fresh) {
  if (!old) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.isEqualNode(fresh) && !fresh.hasHiddenState) return old;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of old.handlers?.splice(0) ?? []) old[name] = null;
  for (const name of fresh.handlers) setHandler(old, name, fresh[name]);
  const value = fresh.matches("input[value], input[type=search]") ? fresh.value : null;
  patchChildren(old, [...fresh.childNodes]);
  if (value !== null && old.value !== value) old.value = value;
  return old;
}

/** A function that calls `render` at the next frame, once however often it is called. Each `tick` keeps ages current. */
export function redrawing(render, tick, signal) {
  let scheduled = false;
  const redraw = () => {
    if (scheduled) return;
    scheduled = true;
    requestAnimationFrame(() => {
      scheduled = false;
      if (!signal.aborted) render();
    });
  };
  const ticking = setInterval(redraw, tick);
  signal.addEventListener("abort", () => clearInterval(ticking));
  return redraw;
}
