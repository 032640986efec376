// One node, and the tasks on it.

import { nodeActions } from '../actions.js';
import { call, CallError } from '../api.js';
import { h } from '../dom.js';
import { counted, sentence, word } from '../format.js';
import { pageToken } from '../route.js';
import { badge, capacity, choice, empty, facts, heading, pager, panel, when } from '../widgets.js';
import { taskTable } from './tasks.js';

export const node = {
  title: ({ parts }) => parts[1],

  async load({ parts: [, name], query }, signal) {
    const [{ nodes }, page] = await Promise.all([
      call('ListNodes', { name }, signal),
      call('ListTasks', { node: name, unended: query.get('show') !== 'all', page_size: 50, page_token: pageToken(query) }, signal),
    ]);
    if (!nodes) throw new CallError('not_found', `the node ${name} has been removed`);
    return { info: nodes[0], ...page };
  },

  render: ({ info, tasks, next_page_token: next }, { query }) => [
    heading([info.name, badge(word(info.state))], `Node with ${counted(info.tasks, 'task')}`,
      h('a.button', { href: `#/actors?node=${encodeURIComponent(info.name)}` }, 'Its actors'), nodeActions(info)),
    info.drivers?.map(({ name, problem }) => problem && h('p.notice.warn', sentence(`the ${name} driver takes no tasks: ${problem}`))),
    info.drivers?.map(({ name, caveat }) => caveat && h('p.notice.warn', sentence(`with the ${name} driver, ${caveat}`))),
    h('.columns',
      panel('Details', null, facts([
        ['Address', info.address],
        ['Drivers', info.drivers?.map(driver => driver.name).join(', ') ?? 'process'],
        ['Actor kinds', info.actor_kinds?.map(kind => kind.name).join(', ')],
        ['Deadline for jobs', when(info.drain_deadline)],
      ]), info.labels && h('.chips.labels', Object.entries(info.labels).map(([name, value]) => h('code', `${name}=${value}`)))),
      panel('Reserved', null, capacity(info.used, info.resources))),
    panel('Tasks', choice(query, 'show', 'Tasks to show', [['', 'Not ended'], ['all', 'With history']]),
      tasks ? taskTable(tasks, true) : empty('services', 'No tasks here'), pager(query, next)),
  ],
};
