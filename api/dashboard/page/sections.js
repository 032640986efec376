// The sections of the dashboard, and which view an address shows.

import { CallError } from './api.js';
import { actors } from './views/actors.js';
import { events } from './views/events.js';
import { node } from './views/node.js';
import { nodes } from './views/nodes.js';
import { overview } from './views/overview.js';
import { pools } from './views/pools.js';
import { service } from './views/service.js';
import { services } from './views/services.js';

export const sections = [
  { name: 'overview', title: 'Overview', key: 'o', href: '#/', list: overview },
  { name: 'services', title: 'Services', key: 's', href: '#/services', list: services, one: service },
  { name: 'nodes', title: 'Nodes', key: 'n', href: '#/nodes', list: nodes, one: node },
  { name: 'pools', title: 'Pools', key: 'p', href: '#/pools', list: pools },
  { name: 'events', title: 'Events', key: 'e', href: '#/events', list: events },
  { name: 'actors', title: 'Supervision', key: 'a', href: '#/actors', list: actors },
];

export const sectionOf = ({ parts }) => sections.find(({ name }) => name === (parts[0] ?? 'overview'));

const nowhere = {
  title: () => 'Not found',
  load: () => Promise.reject(new CallError('not_found', 'the dashboard has no such page')),
};

export const viewOf = route => sectionOf(route)?.[route.parts.length > 1 ? 'one' : 'list'] ?? nowhere;
