// The pools, and how much of each is held.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, number, share } from '../format.js';
import { empty, gauge, heading, muted, pageOf, panel, table } from '../widgets.js';

const namedValues = 5;

function contents({ cidr, ports, values: { values } = {} }) {
  if (cidr) return `The addresses of ${cidr}`;
  if (ports) return `The ports ${ports.first} to ${ports.last}`;
  return values ? `${values.slice(0, namedValues).join(', ')}${values.length > namedValues ? ', …' : ''}` : 'A count';
}

export const pools = {
  title: () => 'Pools',
  load: (_, signal) => call('ListPools', {}, signal),

  render({ pools: all = [] }, { query }) {
    const [rows, pager] = pageOf(query, all, 50);
    return [
      heading('Pools', 'Values that the whole cluster shares. Each is held by one task at most.'),
      panel('', null, rows.length ? table([
        ['Name', pool => h('b', pool.name)],
        ['Holds', pool => muted(contents(pool.pool)), 'extra'],
        ['Size', pool => count(pool.size), 'figure extra'],
        ['Held', pool => count(pool.held), 'figure'],
        ['Free', pool => count(Math.max(number(pool.size) - number(pool.held), 0)), 'figure'],
        ['Use', pool => gauge(share(pool.held, pool.size))],
      ], rows, pool => pool.name) : empty('pools', 'No pools', 'Declare one in a job file, as ', h('code', 'pools: {licences: {count: 20}}'), '.'), pager),
    ];
  },
};
