// The parts that views are made of.

import { h } from './dom.js';
import { bytes, count, date, millis, number, percent, relative, share } from './format.js';
import { icon } from './icons.js';
import { link, setQuery, withQuery } from './route.js';

const tones = new Map(Object.entries({
  good: ['running', 'ready', 'healthy', 'fits', 'yes'],
  done: ['succeeded'],
  busy: ['updating', 'starting', 'assigned', 'leader'],
  warn: ['waiting', 'new', 'pending', 'draining', 'paused', 'rolling back', 'rolled back', 'restarting', 'stopping', 'full'],
  bad: ['failed', 'lost', 'unreachable', 'unhealthy', 'never fits'],
}).flatMap(([tone, states]) => states.map(state => [state, tone])));

export const toneOf = state => tones.get(state) ?? 'idle';
export const badge = (state, text = state) => h('span.badge', { class: toneOf(state) }, text);
export const muted = (...content) => h('span.muted', ...content);
export const when = value => value && h('time', { title: date(value) }, relative(value));
export const nodeLink = name => name && h('a', { href: link('nodes', name) }, name);

export function serviceLink(namespace, name) {
  return h('a.name', { href: link('services', namespace, name) }, namespace !== 'default' && muted(namespace, '/'), name);
}

export function heading(title, subtitle, ...controls) {
  return h('header.heading', h('div', h('h1', title), subtitle && h('p.muted', subtitle)), h('.controls', controls));
}

export function panel(title, aside, ...content) {
  return h('section.panel', { key: title }, title && h('header', h('h2', title), h('.controls', aside)), content);
}

export function empty(picture, title, ...advice) {
  return h('.empty', { class: picture }, icon(picture), h('h3', title), h('p.muted', advice));
}

export const facts = pairs => h('dl.facts', pairs.filter(([, value]) => value).map(([name, value]) => h('div', h('dt', name), h('dd', value))));

/** A bar of parts, each [tone, amount], out of a whole. */
export function bar(whole, ...parts) {
  return h('.bar', { 'aria-hidden': true }, parts.filter(([, amount]) => number(amount) > 0)
    .map(([tone, amount]) => h('span', { key: tone, class: tone, style: { width: `${100 * share(amount, whole)}%` } })));
}

export const legend = parts => h('ul.legend', parts.map(([tone, text]) => h('li', { class: tone }, text)));

/** A bar with its share in figures. */
export const gauge = fraction => h('.gauge', bar(1, [fraction >= 0.9 ? 'warn' : 'busy', fraction]), h('span', percent(fraction)));

/** One gauge for each resource that is offered. */
export function capacity(used = {}, offered = {}) {
  const held = new Map(Object.entries(used.device_millis ?? {}));
  const rows = [
    ['CPU', used.cpu_millis, offered.cpu_millis, millis],
    ['Memory', used.memory_bytes, offered.memory_bytes, bytes],
    ...Object.entries(offered.device_millis ?? {}).map(([kind, whole]) => [kind, held.get(kind), whole, millis]),
  ];
  return h('.capacity', rows.map(([name, part, whole, show]) =>
    h('div', h('p', h('b', name), muted(`${show(part)} of ${show(whole)}`)), gauge(share(part, whole)))));
}

/** A table. Each column is [title, cell of a row, class]: "figure" aligns right, and "extra" goes on narrow screens. */
export function table(columns, rows, keyOf) {
  const shown = columns.filter(Boolean);
  return h('.scroller', h('table',
    h('thead', h('tr', shown.map(([title, , kind]) => h('th', { scope: 'col', class: kind }, title)))),
    h('tbody', rows.map(row => h('tr', { key: keyOf(row) }, shown.map(([, cell, kind]) => h('td', { class: kind }, cell(row))))))));
}

/** The buttons between pages. `next` is the token of the following page, if there is one. */
export function pager(query, next, summary) {
  const pages = query.getAll('page');
  const turn = (text, to) => h('button', { 'aria-disabled': !to, onclick: () => to && location.assign(withQuery({ page: to })) }, text);
  return (pages.length > 0 || Boolean(next)) && h('footer.pager', muted(summary ?? `Page ${pages.length + 1}`),
    turn('Previous', pages.length > 0 && pages.slice(0, -1)), turn('Next', next && [...pages, next]));
}

/** One page of a list that is all at hand, and its pager. */
export function pageOf(query, all, size) {
  const from = Math.min(query.getAll('page').length, Math.max(Math.ceil(all.length / size) - 1, 0)) * size;
  const rows = all.slice(from, from + size), to = from + rows.length;
  return [rows, pager(query, to < all.length && String(to), `${count(from + 1)}–${count(to)} of ${count(all.length)}`)];
}

/** A box for text that goes into the query. */
export function filter(query, name, label) {
  return h('label.filter', { key: name }, icon('search'), h('input', {
    type: 'search', placeholder: label, 'aria-label': label, spellcheck: 'false', autocomplete: 'off',
    value: query.get(name) ?? '', oninput: event => setQuery({ [name]: event.target.value }),
  }));
}

/** A choice, among [value, text] pairs, that goes into the query. */
export function choice(query, name, label, options) {
  const value = options.find(([option]) => option === query.get(name))?.[0] ?? options[0][0];
  return h('select', { key: name, 'aria-label': label, value, onchange: event => setQuery({ [name]: event.target.value }) },
    options.map(([option, text]) => h('option', { key: option, value: option }, text)));
}

export const wanted = query => (query.get('q') ?? '').trim().toLowerCase();
