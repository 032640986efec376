// Draws tasks against time, one lane for each slot.

import { h } from '../dom.js';
import { clock, duration, instant, now, word } from '../format.js';
import { legend, muted, toneOf } from '../widgets.js';

export const spans = [['', 'Whole history'], ['60', 'Last minute'], ['600', 'Last 10 minutes'], ['3600', 'Last hour'], ['86400', 'Last day']];

const ticks = 5;

/** Shows the last so many seconds, or without any the lives of all these tasks. */
export function timeline(tasks, seconds) {
  // A node's clock may be ahead.
  const present = Math.max(now(), ...tasks.map(task => instant(task.ended_at ?? task.started_at ?? task.created_at)));
  const endOf = task => (task.ended_at ? instant(task.ended_at) : present);
  const to = seconds > 0 ? present : Math.max(...tasks.map(endOf));
  const from = seconds > 0 ? to - 1000 * seconds : Math.min(to - 1000, ...tasks.map(task => instant(task.created_at)));
  const place = at => (100 * (Math.max(at, from) - from)) / (to - from);
  const stretch = (tone, start, end, title, text) => end > from
    && h('span', { class: tone, title, style: { left: `${place(start)}%`, width: `${place(end) - place(start)}%` } }, place(end) - place(start) > 12 && text);

  const draw = task => {
    const state = word(task.state), created = instant(task.created_at), started = task.started_at ? instant(task.started_at) : endOf(task);
    const name = `Task ${task.id}`, outcome = task.reason ? `: ${task.reason}` : '';
    return [
      stretch('queued', created, started, `${name} waited ${duration(started - created)}${task.started_at ? '' : outcome}`),
      (task.started_at || task.ended_at) && stretch(toneOf(state), started, endOf(task), `${name}, ${state}, ${duration(endOf(task) - started)}${outcome}`,
        `rev ${task.revision} · ${task.node ?? ''}`),
    ];
  };
  const label = tick => {
    const at = from + ((to - from) * tick) / (ticks - 1);
    if (at > present - 1) return 'now';
    return to - from > 864e5 ? `${duration(present - at)} ago` : clock(new Date(at).toISOString());
  };
  return h('.timeline', { role: 'img', 'aria-label': 'The tasks of the table below, against time' },
    [...Map.groupBy(tasks, task => task.slot ?? '0')].map(([slot, attempts]) =>
      h('.lane', { key: slot }, h('p', slot, attempts.at(-1).item && muted(' ', attempts.at(-1).item)), h('.track', attempts.map(draw)))),
    h('.lane', h('p'), h('.axis', Array.from({ length: ticks }, (_, tick) => h('span', label(tick))))),
    legend([['queued', 'waiting'], ['good', 'running'], ['done', 'succeeded'], ['bad', 'failed or lost'], ['idle', 'stopped']]));
}
