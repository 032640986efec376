// One service or job: how it stands, above a tab.

import { serviceActions } from '../actions.js';
import { call } from '../api.js';
import { h } from '../dom.js';
import { count, duration, instant, now, number, sentence, word } from '../format.js';
import { isAdmin } from '../live.js';
import { headline, isJob, kindOf, progress, waitList } from '../progress.js';
import { link } from '../route.js';
import { badge, facts, heading, muted, panel, toneOf, when } from '../widgets.js';
import { actorStats } from './actorstats.js';
import { eventsTab } from './events.js';
import { logsTab } from './logs.js';
import { tasksTab } from './tasks.js';
import { whyTab } from './why.js';

// A tab has a `load(status, query, signal, previous)` and a `render(data, status, query)`.
const tabs = new Map([['tasks', tasksTab], ['logs', logsTab], ['why', whyTab], ['events', eventsTab]]);

export const service = {
  title: ({ parts }) => parts[2] ?? 'Service',
  // The tabs share all but their data, so one gives way to the next without a blank.
  subject: ({ parts }) => parts.slice(0, 3).join('/'),

  async load({ parts: [, namespace, name = '', asked], query }, signal, previous) {
    const { services: [status] } = await call('ListServices', { namespace, names: [name], with_specs: isAdmin() }, signal);
    const tab = tabs.has(asked) ? asked : 'tasks';
    return { status, tab, data: await tabs.get(tab).load(status, query, signal, previous?.tab === tab ? previous.data : null) };
  },

  render: ({ status, tab, data }, { query }) => [
    heading([status.name, badge(word(status.state))], `${sentence(kindOf(status))} in the namespace ${status.namespace}`, serviceActions(status)),
    standing(status),
    status.actor_stats && actorStats(status.actor_stats),
    h('nav.tabs', { 'aria-label': 'Details' }, [...tabs.keys()].map(name =>
      h('a', { href: link('services', status.namespace, status.name, name), 'aria-current': name === tab ? 'page' : null }, sentence(name)))),
    h('.stack', { key: tab }, tabs.get(tab).render(data, status, query)),
  ],
};

function standing(status) {
  const [reached, verb] = headline(status);
  const reason = !status.waits?.some(wait => wait.reason === status.reason) && status.reason;
  return panel('', null,
    h('.standing',
      h('p', h('strong', count(reached)), muted(` of ${count(status.desired)} ${verb}`), rollout(status.rollout)),
      progress(status),
      status.waits && waitList(status.waits),
      [reason, ...status.port_problems ?? [], ...status.limit_problems ?? []].map(text => text && h('p.notice', { class: toneOf(word(status.state)) === 'bad' ? 'bad' : 'warn' }, text))),
    facts([
      ['Revision', status.revision],
      ['Run', isJob(status) && number(status.iteration) + 1],
      [status.ended_at ? 'Took' : 'Elapsed', isJob(status) && status.started_at && duration((status.ended_at ? instant(status.ended_at) : now()) - instant(status.started_at))],
      ['Next run', when(status.next_run)],
      ['Last run', status.last_run && badge(word(status.last_run))],
      ['Published', status.published?.map(port => port.number).join(', ')],
      ['Changed', when(status.updated_at)],
      ['Applied by', status.applied_by],
    ]));
}

function rollout({ state, from, to, reason } = {}) {
  const revisions = word(state).includes('back') ? `revision ${to} → ${from}` : `revision ${from ? `${from} → ` : ''}${to}`;
  return state && h('span.rollout', { title: reason }, badge(word(state)), muted(revisions));
}
