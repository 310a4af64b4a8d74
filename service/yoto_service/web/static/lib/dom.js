// Drawing. A view describes the elements that it wants, and `render` changes the document to match.
//
// An element stays as long as its place in the description does, and so keeps its focus and scroll position.
// Anything that is not a description becomes a text node, so users' text is never read as markup.

const HTML = "http://www.w3.org/1999/xhtml";
const SVG = "http://www.w3.org/2000/svg";
/** The user changes these too, so they are compared with the element and not with the last description. */
const LIVE_PROPERTIES = ["value", "checked"];

class Description {
  constructor(namespace, tag, attributes, children) {
    Object.assign(this, { namespace, tag, attributes: attributes ?? {}, children });
  }
}

/**
 * Describe an element: `h("a", {href, onclick}, ...children)`. What is null or false is left out.
 *
 * An element with a new `key` is made afresh, and `shown(element)` is called when it has been. The page is
 * drawn again after each event handler, so a handler only has to change the state.
 */
export function h(tag, attributes, ...children) {
  return new Description(HTML, tag, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return new Description(SVG, tag, attributes, children);
}

/** A copy of a description with more attributes. */
export function withAttributes({ namespace, tag, attributes, children }, more) {
  return new Description(namespace, tag, { ...attributes, ...more }, children);
}

let draw;
let isDue = false;

/** Set the function that `redraw` calls. */
export function drawWith(drawPage) {
  draw = drawPage;
}

/** Draw the page again, once the running code has finished. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** Make an element's children match a description. If the focused element goes, its card takes the focus. */
export function render(parent, children) {
  const focused = document.activeElement;
  const fallback = focused?.closest("section");
  const afterwards = [];
  updateChildren(parent, children, afterwards);
  if (focused && !focused.isConnected)
    (fallback?.isConnected ? fallback : parent).focus({ preventScroll: true });
  for (const callback of afterwards) callback();
}

const drawnChildren = new WeakMap();
const drawnAttributes = new WeakMap();

function updateChildren(parent, children, afterwards) {
  const before = drawnChildren.get(parent) ?? new Map();
  const wanted = new Map(identified(children));
  for (const [identity, node] of before) if (!wanted.has(identity)) node.remove();
  const nodes = new Map();
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = before.get(identity) ?? create(child, afterwards);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    nodes.set(identity, node);
    if (child instanceof Description) updateElement(node, child, afterwards);
    else if (node.data !== String(child)) node.data = child;
  }
  drawnChildren.set(parent, nodes);
}

/** Each child with what identifies it: its tag, and its key or else its position in the nested lists. */
function identified(children, path = "") {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return identified(child, `${path}${index}.`);
    if (!isPresent(child)) return [];
    const key = child.attributes?.key;
    return [[`${path}${key === undefined ? index : `=${key}`} ${child.tag}`, child]];
  });
}

function create(child, afterwards) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const element = document.createElementNS(child.namespace, child.tag);
  if (child.attributes.shown) afterwards.push(() => child.attributes.shown(element));
  return element;
}

function updateElement(element, { attributes, children }, afterwards) {
  const before = drawnAttributes.get(element) ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    if (attributes[name] !== before[name]) setAttribute(element, name, attributes[name]);
  }
  drawnAttributes.set(element, attributes);
  updateChildren(element, children, afterwards);
  for (const name of LIVE_PROPERTIES) {
    if (name in attributes && String(element[name]) !== String(attributes[name]))
      element[name] = attributes[name];
  }
}

function setAttribute(element, name, value) {
  if (name === "key" || name === "shown" || LIVE_PROPERTIES.includes(name)) return;
  if (name.startsWith("on")) element[name] = value ? (event) => handle(value, event) : null;
  // The content security policy allows no style attribute, but it does allow this.
  else if (name.startsWith("--")) element.style.setProperty(name, value);
  else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, value);
  else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  else element.removeAttribute(name);
}

function handle(handler, event) {
  handler(event);
  redraw();
}

function isPresent(value) {
  return value != null && value !== false;
}
