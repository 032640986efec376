// How far a service or a job has got, and what holds it up.

import { h } from './dom.js';
import { count, counted, number, word } from './format.js';
import { link } from './route.js';
import { badge, bar, legend, muted, serviceLink, table, when } from './widgets.js';

export const isJob = service => service.mode.endsWith('JOB');
export const kindOf = service => ({ replicated: 'service', global: 'global service' }[word(service.mode)] ?? word(service.mode));
export const isRolling = service => ['updating', 'paused', 'rolling back'].includes(word(service.rollout?.state));

/** Its slots, as [tone, amount, words]. */
function slotsOf(service) {
  const [running, healthy, updated] = [service.running, service.healthy, service.updated].map(number);
  let working = [['good', healthy, 'healthy'], ['busy', running - healthy, 'not yet healthy']];
  if (isJob(service)) working = [['good', running, 'running']];
  if (isRolling(service)) working = [['busy', updated, 'updated'], ['good', healthy - updated, 'on an earlier revision'], ['idle', running - healthy, 'not yet healthy']];
  return [['done', service.succeeded, 'succeeded'], ['bad', service.failed, 'failed'], ...working, ['held', service.loaded, 'loaded'], ['queued', service.waiting, 'waiting']]
    .filter(([, amount]) => number(amount) > 0);
}

export function headline(service) {
  if (isJob(service)) return [service.succeeded, 'succeeded'];
  return isRolling(service) ? [service.updated, 'updated'] : [service.healthy, 'healthy'];
}

export function progress(service) {
  const slots = slotsOf(service);
  return [bar(service.desired, ...slots), legend(slots.map(([tone, amount, words]) => [tone, `${count(amount)} ${words}`]))];
}

export function waitList(waits) {
  return h('ul.reasons', waits.map(wait => h('li',
    wait.never_fits ? badge('never fits') : badge('waiting', wait.stage), h('span', wait.count && h('b', counted(wait.count, 'slot'), ': '), wait.reason))));
}

export function serviceTable(services, brief = false) {
  const explain = service => service.reason && h('a.quiet', { href: link('services', service.namespace, service.name, 'why') }, service.reason);
  return table([
    ['Name', service => serviceLink(service.namespace, service.name)],
    !brief && ['Kind', service => muted(kindOf(service)), 'extra tight'],
    ['State', service => badge(word(service.state)), 'tight'],
    ['Progress', service => h('.gauge.slots', bar(service.desired, ...slotsOf(service)),
      h('span', `${count(headline(service)[0])}/${count(service.desired)}`))],
    !brief && ['Changed', service => muted(when(service.updated_at)), 'extra tight'],
    ['Why', explain, 'prose'],
  ], services, service => service.id);
}
