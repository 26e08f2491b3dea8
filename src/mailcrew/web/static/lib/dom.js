// Builds elements, and updates them in place. No string is ever parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
// The user or `busy` (kit.js) sets these attributes, so an update leaves them alone.
const NOT_OURS = new Set(["open", "aria-busy", "style"]);
const given = new WeakMap();

export const h = (tag, props, ...children) => fill(document.createElement(tag), props, children);
export const svg = (tag, props, ...children) => fill(document.createElementNS(SVG, tag), props, children);

/** An `Element` record from the API: rendered Markdown, or a diagram. */
export function tree(node, make = h) {
  if (typeof node === "string") return node;
  if (node.tag === "svg") make = svg;
  return make(node.tag, node.attributes, node.children.map((child) => tree(child, make)));
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function fill(element, props, children) {
  const properties = {};
  for (const child of nodes(children)) element.append(child);
  for (const [name, value] of Object.entries(props ?? {})) {
    // A handler that happened to return false would cancel its event.
    if (name.startsWith("on")) properties[name] = (event) => void value(event);
    else if (name === "value" || name === "checked") properties[name] = value;
    else if (name === "vars") for (const key in value) element.style.setProperty(`--${key}`, value[key]);
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  given.set(element, properties);
  return Object.assign(element, properties);
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/**
 * Makes `parent` show `children` while keeping the elements that are there, and with them the focus,
 * the selection, what is unfolded and what is scrolled. `data-key` tells siblings apart.
 */
export function patch(parent, ...children) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = nodes(children).map((node) => {
    const old = spare.get(keyOf(node))?.shift();
    return old ? update(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!NOT_OURS.has(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!NOT_OURS.has(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.style.cssText !== fresh.style.cssText) old.style.cssText = fresh.style.cssText;
  patch(old, [...fresh.childNodes]);
  const properties = given.get(fresh);
  for (const name in given.get(old)) if (name.startsWith("on")) old[name] = null;
  const typing = old === document.activeElement && old.matches("input, textarea");
  for (const name in properties) if (!(name === "value" && typing)) old[name] = properties[name];
  given.set(old, properties);
  return old;
}
