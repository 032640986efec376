// Describes elements, and brings the document into line with a description. Elements that stay are
// changed in place, so focus and scrolling survive a refresh. A string only ever becomes a text node.

import { visible } from './format.js';

const svgTags = new Set(['svg', 'path']);
const readAloud = new Set(['title', 'aria-label']);

/**
 * Describes an element, such as h('a.button', {href}, 'Next'). Children that are false or missing are left out.
 * Beside attributes it takes `key`, which tells it from its siblings, `on…` handlers, `style` as an object,
 * and `mount`, a function that takes over the element's content and may return what ends that.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const first = children[0];
  const props = first?.constructor === Object ? children.shift() : {};
  if (classes.length) props.class = [...classes, props.class].filter(Boolean).join(' ');
  return new Sketch(tag || 'div', props, flatten(children));
}

class Sketch {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

function flatten(children) {
  return children.flat(Infinity)
    .filter(child => child !== false && child != null && child !== '')
    .map(child => (child instanceof Sketch ? child : visible(String(child))));
}

const drawn = new WeakMap();
const cleanups = new Map();

/** Makes the children of an element those described. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, flatten(children));
  // An element loses the focus when it moves among its siblings.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
  for (const [element, cleanup] of cleanups) {
    if (!element.isConnected) {
      cleanups.delete(element);
      cleanup?.();
    }
  }
}

const kindOf = sketch => (sketch instanceof Sketch ? `${sketch.tag} ${sketch.props.key ?? ''}` : '');

function patchChildren(parent, sketches) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), node => kindOf(drawn.get(node)));
  const nodes = sketches.map(sketch => spare.get(kindOf(sketch))?.pop() ?? create(sketch));
  for (const unused of spare.values()) unused.forEach(node => node.remove());
  let place = parent.firstChild;
  nodes.forEach((node, i) => {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
    patch(node, sketches[i]);
  });
}

function create(sketch) {
  if (!(sketch instanceof Sketch)) return document.createTextNode(sketch);
  return svgTags.has(sketch.tag) ? document.createElementNS('http://www.w3.org/2000/svg', sketch.tag) : document.createElement(sketch.tag);
}

function patch(node, sketch) {
  const before = drawn.get(node);
  if (before === sketch) return;
  drawn.set(node, sketch);
  if (!(sketch instanceof Sketch)) {
    node.data = sketch;
    return;
  }
  const { props } = sketch, old = before?.props ?? {};
  if (!props.mount && (sketch.children.length || node.firstChild)) patchChildren(node, sketch.children);
  for (const name in old) if (!(name in props)) set(node, name, undefined);
  for (const name in props) if (props[name] !== old[name]) set(node, name, props[name]);
  if (props.mount && !before) cleanups.set(node, props.mount(node));
}

function set(element, name, value) {
  if (name === 'key' || name === 'mount') return;
  if (name.startsWith('on')) element[name] = value ?? null;
  else if (name === 'value' && element.tagName !== 'OPTION') element.value = value ?? '';
  else if (name === 'style') setStyle(element, value);
  else if (value == null || (value === false && !name.startsWith('aria-'))) element.removeAttribute(name);
  else element.setAttribute(name, readAloud.has(name) ? visible(value) : value);
}

function setStyle(element, style) {
  element.style.cssText = '';
  for (const property in style) element.style.setProperty(property, style[property]);
}
