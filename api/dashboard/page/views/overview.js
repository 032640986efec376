// The cluster at a glance.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count, counted, number, word } from '../format.js';
import { live } from '../live.js';
import { serviceTable } from '../progress.js';
import { badge, bar, capacity, empty, facts, heading, legend, muted, panel, toneOf } from '../widgets.js';
import { eventFeed } from './events.js';
import { loadNodeMap, nodeMap, noNodes, scale } from './nodemap.js';
import { noServices } from './services.js';

export const overview = {
  title: () => 'Overview',

  async load(_, signal) {
    const [totals, map, { events = [] }, { queues = {} }] = await Promise.all([
      call('GetOverview', {}, signal), loadNodeMap('', signal),
      call('ListEvents', { all_namespaces: true, tail: 10 }, signal), call('GetQueues', {}, signal),
    ]);
    const chosen = totals.unsettled ? { ids: totals.first_unsettled } : { all_namespaces: true, page_size: 6 };
    const { services = [] } = await call('ListServices', chosen, signal);
    return { totals, map, events, queues, services };
  },

  render: ({ totals, map, events, queues, services }) => [
    heading('Overview', summary(totals)),
    h('.tiles', tiles(totals)),
    h('.columns',
      h('.stack',
        panel(totals.unsettled ? 'Failed, waiting or updating' : 'Services', more('#/services', 'All services'),
          services.length ? serviceTable(services, true) : noServices()),
        panel('Nodes by use', [map.nodes.length > 0 && scale(), more('#/nodes', 'All nodes')], map.nodes.length ? nodeMap(map, 'fullest', 12) : noNodes())),
      h('.stack',
        panel('Reserved', null, capacity(totals.used, totals.offered)),
        panel('Latest events', more('#/events', 'All events'), events.length ? eventFeed(events) : empty('events', 'No events yet')))),
    panel('Scheduler', null, facts([
      ['Held by voters', count(queues.ballots_waiting)], ['Services in line', count(number(queues.services_queued) + number(queues.services_planning))],
      ['Parked for room', count(queues.services_parked)], ['Plans in line', count(number(queues.plans_queued) + number(queues.plans_in_flight))],
      ['Placed', count(queues.placements_committed)], ['Refused', count(queues.placements_refused)],
    ])),
  ],
};

const more = (href, text) => h('a', { href }, text);

function summary({ unsettled, nodes_unreachable: unreachable }) {
  const down = live.servers.filter(isDown).length;
  const troubles = [
    down && `${counted(down, 'server')} ${down === 1 ? 'is' : 'are'} down.`,
    unreachable && `${counted(unreachable, 'node')} cannot be reached.`,
    unsettled && `${count(unsettled)} of the services and jobs ${unsettled === 1 ? 'has' : 'have'} not settled.`,
  ].filter(Boolean);
  return troubles.join(' ') || 'Nothing has failed, and nothing waits.';
}

function tiles(totals) {
  const leader = live.servers.find(server => server.leader);
  const states = pairs => pairs.map(([state, amount]) => [toneOf(state), number(amount), state]);
  return [
    tile('Nodes', '#/nodes', states([['ready', totals.nodes_ready], ['draining', totals.nodes_draining], ['unreachable', totals.nodes_unreachable]])),
    tile('Services and jobs', '#/services', states((totals.services ?? []).map(({ state, count: amount }) => [word(state), amount]))),
    tile('Tasks', '#/services', [['good', number(totals.tasks_running), 'running'], ['queued', number(totals.slots_waiting), 'waiting']]),
    h('a.tile.panel', { href: '#/actors' }, h('h2', 'Servers'), h('strong', count(live.servers.length)),
      h('.chips', live.servers.map(server => serverBadge(server, leader))),
      muted(leader ? `${leader.name} leads` : 'None leads')),
  ];
}

// A server whose liveness was not checked has no `alive`.
const isDown = server => server.alive === false;

function serverBadge(server, leader) {
  if (isDown(server)) return badge('unreachable', `${server.name} is down`);
  return badge(server === leader ? 'leader' : 'follower', server.name);
}

function tile(title, href, all) {
  const parts = all.filter(([, amount]) => amount > 0), total = parts.reduce((sum, [, amount]) => sum + amount, 0);
  return h('a.tile.panel', { href }, h('h2', title), h('strong', count(total)), bar(total, ...parts),
    total ? legend(parts.map(([tone, amount, text]) => [tone, `${count(amount)} ${text}`])) : muted('None'));
}
