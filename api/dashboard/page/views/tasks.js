// A page of tasks, as a timeline and as a table.

import { call } from '../api.js';
import { h } from '../dom.js';
import { duration, instant, now, number, word } from '../format.js';
import { link, pageToken } from '../route.js';
import { badge, choice, empty, filter, muted, nodeLink, pager, panel, serviceLink, table, when } from '../widgets.js';
import { spans, timeline } from './timeline.js';

export const tasksTab = {
  load: ({ namespace, name, failed }, query, signal) => {
    const show = query.get('show');
    // The server would look through every task to find none.
    if (show === 'failed' && !failed) return {};
    return call('ListTasks', {
      namespace, name, page_size: 40, page_token: pageToken(query), unended: show === 'unended', failed_slots: show === 'failed',
      from_slot: query.get('slot')?.match(/\d{1,18}/)?.[0],
    }, signal);
  },

  render: ({ tasks, next_page_token: next }, _, query) => [
    panel('Timeline', [
      filter(query, 'slot', 'From slot'),
      choice(query, 'show', 'Tasks to show', [['', 'All tasks'], ['unended', 'Not ended'], ['failed', 'Failed slots']]),
      choice(query, 'span', 'Time to show', spans),
    ], tasks ? timeline(tasks, number(query.get('span'))) : empty('services', 'No tasks', query.size ? 'None matches the filters.' : 'It has none now, and none in its history.'),
    pager(query, next)),
    tasks && panel('Tasks', null, taskTable(tasks)),
  ],
};

function stateOf(task) {
  if (!task.ended_at && word(task.desired) === 'stop' && word(task.state) === 'running') return 'stopping';
  return word(task.health) === 'unhealthy' ? 'unhealthy' : word(task.state);
}

const ranFor = task => task.started_at && duration((task.ended_at ? instant(task.ended_at) : now()) - instant(task.started_at));

/** The tasks of one service, or those on one node. */
export function taskTable(tasks, onNode = false) {
  const logs = task => h('a', { href: `${link('services', task.namespace, task.service, 'logs')}?slots=${task.slot ?? 0}`, title: 'Its slot’s logs' }, task.id);
  return table([
    onNode && ['Service', task => serviceLink(task.namespace, task.service)],
    ['Task', logs, 'tight'],
    ['Slot', task => [task.slot ?? 0, task.item && muted(' ', task.item)], 'slot'],
    ['State', task => badge(stateOf(task)), 'tight'],
    !onNode && ['Node', task => nodeLink(task.node)],
    ['Revision', task => task.revision, 'extra figure'],
    ['Attempt', task => task.attempt, 'extra figure'],
    ['Ran for', ranFor, 'extra figure'],
    ['Created', task => muted(when(task.created_at)), 'extra tight'],
    ['Reason', task => task.reason && muted(task.reason), 'prose'],
  ], tasks, task => task.id);
}
