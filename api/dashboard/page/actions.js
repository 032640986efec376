// What an admin can do. Hiding the buttons is a courtesy: it is the server that refuses a viewer.

import { call } from './api.js';
import { confirm, toast } from './dialog.js';
import { h } from './dom.js';
import { number, relative, sentence, word } from './format.js';
import { isAdmin, refresh } from './live.js';
import { isJob } from './progress.js';

// These settle a write. To ask again after one of them is a new write, which may fare better.
const refusals = new Set(['invalid_argument', 'not_found', 'already_exists', 'failed_precondition', 'aborted']);

/** Returns what sends a write. The same one sent again, after an answer was lost, is applied once. */
function writer(method) {
  const ids = new Map();
  return async request => {
    const text = JSON.stringify(request);
    const retry = ids.has(text);
    if (!retry) ids.set(text, `${Date.now().toString(36)}-${crypto.getRandomValues(new Uint32Array(4)).join('-')}`);
    const { change, changes = [change] } = await call(method, { ...request, request_id: ids.get(text), retry }).catch(error => {
      if (refusals.has(error.code)) ids.delete(text);
      throw error;
    });
    refresh();
    return changes.map(({ name, action }) => `${name}: ${action}`).join(', ');
  };
}

const button = (text, onclick) => h('button', { key: text, onclick }, text);
const field = (label, input) => h('label.field', label, input);

export function serviceActions(service) {
  const { namespace, name } = service, state = word(service.state), job = isJob(service);
  const ask = (verb, dialog, details = () => ({})) => {
    const write = writer('Act');
    confirm({ ...dialog, submit: values => write({ applied_by: 'dashboard', actions: [{ namespace, name, verb, ...details(values) }] }) });
  };
  const scale = () => ask('VERB_SCALE', {
    title: `Scale ${name}`, verb: 'Scale', text: 'Tasks are added or stopped to match. The others are not disturbed.',
    fields: field(job ? 'Completions' : 'Replicas', h('input', { name: 'count', type: 'number', min: 0, max: 2 ** 32 - 1, required: true, value: number(service.desired) })),
  }, values => ({ count: Number(values.count) }));
  const stop = () => ask('VERB_STOP', {
    title: `Stop ${name}?`, verb: 'Stop', dangerous: true, text: 'All its tasks are stopped. It stays stored, and can be started again.',
  });
  const start = () => ask('VERB_START', { title: `Start ${name}?`, verb: 'Start', text: 'Its slots get tasks again.' });
  const resume = () => ask('VERB_START', { title: `Resume the update of ${name}?`, verb: 'Resume', text: `It goes on to the slots that it has not reached, and tries those that failed again.` });
  const rollBack = async () => {
    const { services } = await call('ListServices', { namespace, names: [name], with_revisions: true });
    const earlier = services[0].revisions.filter(revision => revision.number < services[0].revision).reverse();
    ask('VERB_ROLLBACK', {
      title: `Roll ${name} back`, verb: 'Roll back', text: 'It goes back to an earlier spec, and keeps its count, its items and its state.',
      fields: field('To', h('select', { name: 'revision' }, h('option', { value: 0 }, 'The last revision that differs and did not fail'),
        earlier.map(revision => h('option', { value: revision.number },
          `Revision ${revision.number}, ${relative(revision.created_at)}${revision.failed ? ' (failed)' : ''}`)))),
    }, values => ({ revision: Number(values.revision) }));
  };
  const ended = state === 'succeeded' || state === 'failed';
  const startable = state === 'stopped' || state === 'loaded' || (ended && !job);
  return isAdmin() && [
    !service.mode.includes('GLOBAL') && !service.spec?.itemised && button('Scale', scale),
    service.revision > 1 && button('Roll back', () => rollBack().catch(error => toast(sentence(error.message)))),
    startable ? button('Start', start) : word(service.rollout?.state) === 'paused' && button('Resume', resume),
    state !== 'stopped' && !ended && button('Stop', stop),
  ];
}

export function nodeActions({ name, drain_deadline: draining }) {
  const ask = (verb, dialog) => {
    const write = writer('ChangeNode');
    confirm({ ...dialog, submit: values => write({ name, verb, ...values }) });
  };
  const drain = () => ask('NODE_VERB_DRAIN', {
    title: `Drain ${name}?`, verb: 'Drain', dangerous: true, text: 'It takes no more tasks, and its services move to other nodes at once.',
    fields: field('Jobs may run on for', h('select', { name: 'deadline', value: '3600s' },
      [['1s', 'One second'], ['300s', 'Five minutes'], ['3600s', 'One hour'], ['86400s', 'One day']].map(([value, text]) => h('option', { value }, text)))),
  });
  const resume = () => ask('NODE_VERB_RESUME', { title: `Resume ${name}?`, verb: 'Resume', text: 'It takes tasks again. Those that have moved stay where they are.' });
  return isAdmin() && (draining ? button('Resume', resume) : button('Drain', drain));
}
