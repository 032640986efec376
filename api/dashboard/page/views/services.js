// The list of services and jobs. The server filters and pages it.

import { call } from '../api.js';
import { h } from '../dom.js';
import { sentence } from '../format.js';
import { serviceTable } from '../progress.js';
import { pageToken } from '../route.js';
import { choice, empty, filter, heading, pager, panel, wanted } from '../widgets.js';

const states = ['running', 'waiting', 'updating', 'failed', 'succeeded', 'scheduled', 'loaded', 'stopped'];

export const noServices = () => empty('services', 'No services or jobs yet', 'Start one with ', h('code', 'troupe apply FILE'), ' or ', h('code', 'troupe run -- COMMAND'), '.');

export const services = {
  title: () => 'Services',

  load: ({ query }, signal) => call('ListServices', {
    all_namespaces: true, page_size: 50, page_token: pageToken(query), containing: wanted(query),
    state: states.includes(query.get('state')) ? `SERVICE_STATE_${query.get('state').toUpperCase()}` : undefined,
  }, signal),

  render: ({ services: listed, next_page_token: next }, { query }) => [
    heading('Services and jobs', 'In every namespace.', filter(query, 'q', 'Filter by name'),
      choice(query, 'state', 'State', [['', 'Any state'], ...states.map(state => [state, sentence(state)])])),
    panel('', null,
      listed ? serviceTable(listed) : (query.size ? empty('search', 'Nothing matches', 'Try another name or state.') : noServices()),
      pager(query, next)),
  ],
};
