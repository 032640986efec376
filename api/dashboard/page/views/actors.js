// The live supervision tree of the leader, or of a node's agent.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, counted, number } from '../format.js';
import { live } from '../live.js';
import { setQuery } from '../route.js';
import { empty, facts, heading, panel } from '../widgets.js';
import { tree } from './tree.js';

// How many of each actor's rates are kept.
const samples = 30;

export const actors = {
  title: () => 'Supervision',
  // Actors are busy whether the registry changes or not.
  maxAge: 0,

  async load({ query }, signal, previous) {
    const node = query.get('node') ?? '';
    const { name, tree: found = {} } = await call('GetTree', { node }, signal);
    const at = performance.now(), before = previous?.name === name && previous.node === node ? previous : null;
    const rows = rowsOf(found);
    for (const row of rows.values()) {
      const old = before?.rows.get(row.path);
      row.rates = old ? [...old.rates, (1000 * Math.max(row.handled - old.handled, 0)) / (at - before.at)].slice(-samples) : [];
    }
    return { name, node, at, rows, kinds: found.kinds ?? [] };
  },

  render({ name, node, rows, kinds }) {
    const total = field => count(kinds.reduce((sum, kind) => sum + number(kind[field]), 0));
    return [
      heading('Supervision tree', node ? `The actors of the agent on ${name}.` : `The actors of ${name}, ${live.servers.length > 1 ? 'which leads' : 'the server'}.`,
        node && h('a.button', { href: '#/actors' }, 'The leader’s'),
        h('input', { 'aria-label': 'A node whose agent to show', placeholder: 'A node’s name, then Enter', value: node, onchange: event => setQuery({ node: event.target.value.trim() }) })),
      panel('', null, facts([['Actors', total('count')], ['In mailboxes', total('mailbox')], ['Messages handled', total('handled')], ['Restarts', total('restarts')]])),
      panel('', null, rows.size ? tree(rows, samples) : empty('actors', 'No actors', 'It is starting or stopping.')),
    ];
  },
};

/** The rows by path, each with its children. The members of a large family hang from a row of their totals. */
function rowsOf({ actors: listed = [], families = [] }) {
  const rows = new Map();
  const familyPath = (parent, kind) => `${parent}/${kind}*`;
  const totalsByPath = new Map(families.map(({ parent, totals }) => [familyPath(parent, totals.kind), totals]));
  const add = (row, parent) => {
    const above = rows.get(parent);
    rows.set(row.path, { ...row, parent: above, children: [], mailbox: number(row.mailbox), restarts: number(row.restarts), handled: number(row.handled) });
    above?.children.push(rows.get(row.path));
  };
  for (const actor of listed) {
    const path = familyPath(actor.parent, actor.kind), totals = totalsByPath.get(path);
    if (totals && !rows.has(path)) add({ ...totals, path, name: counted(totals.count, actor.kind), family: true }, actor.parent);
    add(actor, totals ? path : actor.parent);
  }
  return rows;
}
