// Events: of the cluster, and of one service.

import { call } from '../api.js';
import { h } from '../dom.js';
import { counted } from '../format.js';
import { empty, filter, heading, muted, nodeLink, pageOf, panel, serviceLink, table, wanted, when } from '../widgets.js';

// As many as the cluster keeps.
const kept = 10000;

/** Adds the events since the last call to those that it returned. */
async function catchUp(scope, signal, previous) {
  const { events = [], last } = await call('ListEvents', { ...scope, after: previous?.last }, signal);
  return { last, newestFirst: [...events.reverse(), ...previous?.newestFirst ?? []].slice(0, kept) };
}

export const events = {
  title: () => 'Events',
  load: (_, signal, previous) => catchUp({ all_namespaces: true }, signal, previous),
  render: ({ newestFirst }, { query }) => [
    heading('Events', `The last ${counted(newestFirst.length, 'event')}, newest first.`, filter(query, 'q', 'Filter events')),
    panel('', null, eventList(newestFirst, query)),
  ],
};

export const eventsTab = {
  load: ({ namespace, name }, _, signal, previous) => catchUp({ namespace, name }, signal, previous),
  render: ({ newestFirst }, _, query) => panel('Events', filter(query, 'q', 'Filter events'), eventList(newestFirst, query)),
};

const tones = [[/failed|unreachable|lost/, 'bad'], [/evicted|preempted|overdue|paused|undone|drain|skipped/, 'warn'], [/succeeded|finished|ready/, 'good']];
const toneOf = event => tones.find(([pattern]) => pattern.test(event.kind))?.[1] ?? 'idle';

function subject({ kind, namespace, name }) {
  if (kind.startsWith('node.')) return nodeLink(name);
  return namespace && /^(service|job|task|update)\./.test(kind) ? serviceLink(namespace, name) : h('span', name);
}

function eventList(all, query) {
  const text = wanted(query);
  const matching = text ? all.filter(event => [event.kind, event.namespace, event.name, event.message].join(' ').toLowerCase().includes(text)) : all;
  const [rows, pager] = pageOf(query, matching, 50);
  if (rows.length === 0) return text ? empty('search', 'No event matches') : empty('events', 'No events', 'Changes, failures and moves appear here as they happen.');
  return [table([
    ['When', event => muted(when(event.at)), 'tight'],
    ['Kind', event => h('span.badge', { class: toneOf(event) }, event.kind), 'tight'],
    ['Of', subject],
    ['What happened', event => event.message, 'prose wide'],
  ], rows, event => event.id), pager];
}

/** A few events, which are given oldest first. */
export function eventFeed(oldestFirst) {
  return h('ul.feed', oldestFirst.toReversed().map(event => h('li', { key: event.id, class: toneOf(event) },
    h('p', { title: event.message }, subject(event), ' ', muted(event.kind.replace('.', ' '), event.message && `: ${event.message}`)), muted(when(event.at)))));
}
