// Follows the output of a service's tasks.

import { call, stream } from '../api.js';
import { h, render } from '../dom.js';
import { clock, count, number, sentence } from '../format.js';
import { empty, filter, muted, panel, wanted } from '../widgets.js';

const keptLines = 2000, longestLine = 4000, tail = 200;
// Following a slot takes a reader on its node, so of a larger service only some are followed.
const maxSlots = 25;
const frameTime = 100, retryTime = 2000;

export const logsTab = {
  async load({ namespace, name, desired }, query, signal, previous) {
    const asked = query.get('slots')?.match(/\d{1,18}/g)?.slice(0, maxSlots);
    if (asked || number(desired) <= maxSlots) return { slots: asked ?? [] };
    if (previous?.sampled) return previous;
    const list = async unended => (await call('ListTasks', { namespace, name, unended, page_size: maxSlots }, signal)).tasks;
    const tasks = await list(true) ?? await list(false) ?? [{}];
    return { slots: [...new Set(tasks.map(task => task.slot ?? '0'))], sampled: true };
  },

  render({ slots, sampled }, { id, namespace, name, desired }, query) {
    const request = { namespace, name, slots, tail, follow: true };
    return panel('Logs', [
      sampled && muted(`Following ${count(slots.length)} of ${count(desired)} slots`), filter(query, 'q', 'Filter lines'), filter(query, 'slots', 'Slots: 0, 3'),
    ], h('.logs', { key: `${id} ${slots}`, tabindex: 0, role: 'log', 'aria-live': 'off', 'aria-label': 'Output', 'data-filter': wanted(query), mount: pane => follow(pane, request) }));
  },
};

/** Fills a pane with lines until the function that it returns is called. */
function follow(pane, request) {
  let lines = [], problem = '', serial = 0, frame, retry, reading;
  const draw = () => {
    frame = null;
    const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24;
    const shown = lines.filter(line => line.text.toLowerCase().includes(pane.dataset.filter));
    const nothing = lines.length ? empty('search', 'No line matches') : empty('events', 'No output yet', 'Lines appear here as tasks write them.');
    render(pane, shown.map(line => line.sketch), problem ? h('p.notice.bad', problem) : shown.length === 0 && nothing);
    if (atEnd) pane.scrollTop = pane.scrollHeight;
  };
  const drawSoon = () => { frame ??= setTimeout(draw, frameTime); };

  const read = async () => {
    clearTimeout(retry);
    reading?.abort();
    if (document.hidden) return;
    const { signal } = (reading = new AbortController());
    try {
      // Each stream begins with the tail again.
      let fresh = true;
      for await (const response of stream('Logs', request, signal)) {
        const added = (response.lines ?? []).filter(line => line.text || !line.partial).slice(-keptLines).map(line => lineOf(line, serial++));
        // Nodes answer one after another, each with its own past.
        lines = [...(fresh ? [] : lines), ...added].sort((a, b) => a.at - b.at).slice(-keptLines);
        [fresh, problem] = [false, ''];
        drawSoon();
        // A task that floods is read no faster than this.
        if (added.length > tail) await new Promise(resume => { setTimeout(resume, frameTime); });
      }
    } catch (error) {
      if (signal.aborted) return;
      problem = `${sentence(error.message)}. Trying again…`;
      retry = setTimeout(read, retryTime);
      drawSoon();
    }
  };

  const filtering = new MutationObserver(draw);
  filtering.observe(pane, { attributeFilter: ['data-filter'] });
  document.addEventListener('visibilitychange', read);
  read();
  return () => {
    document.removeEventListener('visibilitychange', read);
    filtering.disconnect();
    reading?.abort();
    [frame, retry].forEach(clearTimeout);
  };
}

const decoder = new TextDecoder();

function lineOf({ at, slot = '0', stream: source, text: encoded = '', task, node }, key) {
  const whole = decoder.decode(Uint8Array.from(atob(encoded), character => character.charCodeAt(0))).replace(/\r$/, '');
  const text = whole.length > longestLine ? `${whole.slice(0, longestLine)}…` : whole;
  return {
    at: at ? Number(at) : Date.now() * 1e6,
    text,
    sketch: h('.line', { key, class: source?.replace('LOG_STREAM_', 'from-').toLowerCase() },
      h('time', at && clock(at)), h('b', { class: `hue${slot.slice(-4) % 6}`, title: `Task ${task ?? ''} on ${node ?? ''}` }, slot), h('span', text)),
  };
}
