// The map of the nodes: a card for each of a few, and a cell for each of many, shaded by use.

import { call } from '../api.js';
import { h } from '../dom.js';
import { byName, counted, percent, word } from '../format.js';
import { link } from '../route.js';
import { badge, empty, gauge, muted } from '../widgets.js';

export const measures = [['fullest', 'Fullest resource'], ['cpu', 'CPU'], ['memory', 'Memory'], ['devices', 'Devices'], ['tasks', 'Tasks']];

const shades = 5;

export const noNodes = () => empty('nodes', 'No nodes yet', 'Join one with ', h('code', 'troupe agent --join TOKEN'), '.');

/** Returns the nodes in order of name, with their use as fractions, and the names of their labels. */
export async function loadNodeMap(groupBy, signal) {
  const nodes = [], labels = new Set();
  for (let page = { next_page_token: '' }; page.next_page_token !== undefined;) {
    page = await call('GetNodeMap', { group_by: groupBy, page_token: page.next_page_token }, signal);
    page.labels?.forEach(label => labels.add(label));
    for (const { name, state, group = '', tasks = 0, cpu = 0, memory = 0, devices } of page.nodes ?? []) {
      nodes.push({
        name, state: word(state), group, tasks, cpu: cpu / 1000, memory: memory / 1000,
        devices: devices === undefined ? undefined : devices / 1000, fullest: Math.max(cpu, memory, devices ?? 0) / 1000,
      });
    }
  }
  return { nodes: nodes.sort((a, b) => byName(a.name, b.name)), labels: [...labels], groupBy };
}

export const scale = () => h('p.scale.muted', { 'aria-hidden': true }, 'idle', Array.from({ length: shades + 1 }, (_, shade) => h('i', { class: `shade${shade}` })), 'full');

const drawn = new WeakMap();

/** Draws a map, and gives the same drawing until the map changes: it may have thousands of cells. */
export function nodeMap(map, measure, maxCards) {
  if (drawn.get(map.nodes)?.measure !== measure) drawn.set(map.nodes, { measure, sketch: draw(map, measure, maxCards) });
  return drawn.get(map.nodes).sketch;
}

function draw({ nodes, groupBy }, measure, maxCards) {
  const most = measure === 'tasks' ? nodes.reduce((high, node) => Math.max(high, node.tasks), 1) : 1;
  const shadeOf = node => `shade${Math.ceil((shades * (node[measure] ?? 0)) / most)} ${node.state}`;
  const groups = [...Map.groupBy(nodes, node => node.group)].sort(([a], [b]) => byName(a, b));
  const cards = nodes.length <= maxCards, first = groups[0][1][0];
  const size = [[200, 'large'], [1500, 'medium'], [Infinity, 'small']].find(([limit]) => nodes.length <= limit)[1];
  return h('.map', { onkeydown: move, onkeyup: tell, onmouseover: tell },
    groups.map(([group, members]) => h('section', { key: group },
      groupBy && h('h3', group ? `${groupBy} = ${group}` : `Without ${groupBy}`, muted(` · ${counted(members.length, 'node')}`)),
      h('div', { class: cards ? 'cards' : `cells ${size}` }, members.map(node => h('a', {
        key: node.name, href: link('nodes', node.name), class: shadeOf(node), tabindex: node === first ? 0 : -1, 'aria-label': describe(node),
      }, cards && card(node)))))),
    !cards && h('p.readout.muted', { 'aria-hidden': true }, 'Point at a node, or move among them with the arrow keys.'));
}

function card(node) {
  const row = (name, fraction) => fraction !== undefined && h('div', muted(name), gauge(fraction));
  return [
    h('header', h('b', node.name), node.state === 'ready' ? muted(counted(node.tasks, 'task')) : badge(node.state)),
    row('CPU', node.cpu), row('Mem', node.memory), row('Dev', node.devices),
  ];
}

function describe({ name, state, tasks, cpu, memory, devices }) {
  return `${name}: ${state}, ${counted(tasks, 'task')}, CPU ${percent(cpu)}, memory ${percent(memory)}${devices === undefined ? '' : `, devices ${percent(devices)}`}`;
}

function tell({ target, currentTarget: map }) {
  const readout = map.querySelector(':scope > .readout');
  if (readout && target.matches('a')) readout.firstChild.data = target.getAttribute('aria-label');
}

// Only the first node is a stop for Tab, and these keys reach the others.
function move(event) {
  const all = [...event.currentTarget.querySelectorAll('a')], at = all.indexOf(event.target);
  const inColumn = node => node.offsetLeft === event.target.offsetLeft;
  const next = {
    ArrowLeft: () => all[at - 1], ArrowRight: () => all[at + 1], Home: () => all[0], End: () => all.at(-1),
    ArrowUp: () => all.slice(0, at).findLast(inColumn), ArrowDown: () => all.slice(at + 1).find(inColumn),
  }[event.key];
  if (!next || event.altKey || event.metaKey) return;
  event.preventDefault();
  next()?.focus();
}
