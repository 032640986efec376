// Draws actors as a tree that folds, and that works with the arrow keys.

import { h } from '../dom.js';
import { count, counted } from '../format.js';
import { icon } from '../icons.js';
import { redraw } from '../live.js';
import { link } from '../route.js';
import { badge, muted } from '../widgets.js';

const folded = new Set();
// The path of the row that is the tree's one stop for Tab.
let stop;

export function tree(rows, samples) {
  const shown = [];
  // Guides says, for each level, whether a line goes on down to a later sibling.
  const visit = (row, guides) => {
    shown.push({ row, guides });
    if (!folded.has(row.path)) row.children.forEach(child => visit(child, [...guides, child !== row.children.at(-1)]));
  };
  for (const row of rows.values()) if (!row.parent) visit(row, []);
  if (!shown.some(({ row }) => row.path === stop)) stop = shown[0].row.path;
  return [
    h('.branch.titles', { 'aria-hidden': true }, h('span', 'Actor'), h('span.extra', 'Messages a second'), h('span', 'Mailbox'), h('span', 'Restarts'), h('span.extra', 'Handled')),
    h('.tree', { role: 'tree', 'aria-label': 'Actors' }, shown.map(({ row, guides }) => branch(row, guides, samples))),
  ];
}

const serviceOf = row => link('services', ...row.service.split('/'));

function branch(row, guides, samples) {
  const parent = row.children.length > 0, open = parent && !folded.has(row.path), rate = row.rates.at(-1) ?? 0;
  return h('.branch', {
    key: row.path, role: 'treeitem', tabindex: row.path === stop ? 0 : -1, 'data-path': row.path,
    'aria-level': guides.length + 1, 'aria-expanded': parent ? open : null,
    'aria-label': `${row.name}: ${count(row.mailbox)} in its mailbox, ${counted(row.restarts, 'restart')}${row.restarting ? ', restarting' : ''}`,
    onclick: () => parent && fold(row, open),
    onkeydown: event => press(event, row, open),
    onfocus: () => {
      stop = row.path;
      queueMicrotask(redraw);
    },
  },
  h('span.actor',
    guides.map((goesOn, level) => h('i', { class: level === guides.length - 1 ? (goesOn ? 'fork' : 'elbow') : goesOn && 'rail' })),
    h('span.knot', { class: row.restarting ? 'bad' : (rate > 0 ? 'busy' : 'idle') }, parent && icon('chevron')),
    h(parent ? 'b' : 'span', row.name),
    row.service && h('a', { href: serviceOf(row), tabindex: -1 }, row.service.replace(/^default\//, '')),
    row.family && muted(`the ${row.children.length} most troubled or busy`),
    row.restarting && badge('restarting')),
  h('span.extra.rate', sparkline(row.rates, samples), figure(Math.ceil(rate))),
  figure(row.mailbox, 'warn'), figure(row.restarts, 'bad'), h('span.extra', figure(row.handled)));
}

const figure = (value, tone) => (value > 0 ? h('span', h('span', { class: tone && `count ${tone}` }, count(value))) : muted('0'));

function sparkline(rates, samples) {
  const top = Math.max(...rates, 10), first = samples - rates.length;
  const strokes = rates.map((rate, i) => (rate > 0 ? `M${4 * (first + i) + 2} 18v${-2 - (14 * rate) / top}` : ''));
  return h('svg.spark', { viewBox: `0 0 ${4 * samples} 18`, 'aria-hidden': true }, h('path', { d: strokes.join('') }));
}

function fold(row, shut) {
  if (shut) folded.add(row.path);
  else folded.delete(row.path);
  redraw();
}

function press(event, row, open) {
  const item = event.currentTarget, all = [...item.parentElement.children];
  const act = {
    ArrowDown: () => item.nextElementSibling?.focus(),
    ArrowUp: () => item.previousElementSibling?.focus(),
    ArrowRight: () => (open ? item.nextElementSibling.focus() : fold(row, false)),
    ArrowLeft: () => (open ? fold(row, true) : all.find(other => other.dataset.path === row.parent?.path)?.focus()),
    Home: () => all[0].focus(),
    End: () => all.at(-1).focus(),
    Enter: () => (row.service ? location.assign(serviceOf(row)) : fold(row, open)),
  }[event.key];
  if (!act || event.altKey || event.metaKey) return;
  event.preventDefault();
  act();
}
