// What a service's actors do with the calls that reach them by name.

import { h } from '../dom.js';
import { count, number } from '../format.js';
import { facts, muted, panel } from '../widgets.js';

export function actorStats(stats) {
  return panel('Actors', null, facts([
    ['Active', count(stats.active)],
    ['In mailboxes', count(stats.mailbox)],
    ['Calls', rateAndTotal(stats.calls_per_second, stats.calls)],
    ['Failed calls', count(stats.failures)],
    ['Activations', rateAndTotal(stats.activations_per_second, stats.activations)],
    ['Mean latency', stats.mean_latency && latency(stats.mean_latency)],
    ['99% of calls', stats.p99_latency && `within ${latency(stats.p99_latency)}`],
  ]));
}

function rateAndTotal(perSecond, total) {
  const rate = number(perSecond);
  return h('span', `${count(rate < 10 ? rate : Math.round(rate))}/s`, muted(` · ${count(total)} in all`));
}

/** The API gives a duration as seconds, such as "0.000250s". */
function latency(text) {
  const seconds = parseFloat(text);
  const [scale, unit] = seconds >= 1 ? [1, 's'] : seconds >= 1e-3 ? [1e3, 'ms'] : [1e6, 'µs'];
  return `${count((seconds * scale).toPrecision(3))} ${unit}`;
}
