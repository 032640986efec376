// Keeps what is shown up to date. Once a second it asks for the registry's version, which is cheap, and it
// loads the view again if that has changed. A hidden tab asks for nothing.

import { call } from './api.js';
import { setClock } from './format.js';
import { route } from './route.js';

const beat = 1000;
// Some reasons to wait change without a commit.
const defaultMaxAge = 5000;
// A view that is slow to load rests for so many times as long, which bounds what a tab can cost a server.
const restFactor = 4;

/**
 * What there is to draw. A view has a `title(route)`, a `load(route, signal, previous)` that returns its data, a
 * `render(data, route)`, and perhaps a `maxAge`. Its data stays on the screen while the `subject(route)` is the same.
 */
export const live = { view: null, route: null, data: null, error: null, servers: [], role: null };

export const isAdmin = () => live.role === 'ROLE_ADMIN';

/** Whether the cluster has answered that what was asked for is not there: it does not exist, cannot, or is not connected. */
export const isAbsent = error => ['not_found', 'invalid_argument', 'failed_precondition'].includes(error?.code);

let draw, round, timer, version;
let loadedAt = -Infinity;

/** Begins, and returns what to call when the address changes. `choose` gives the view for a route. */
export function follow(choose, drawer) {
  draw = drawer;
  const arrive = () => {
    const next = route();
    const view = choose(next);
    const subject = at => view.subject?.(at) ?? at.path;
    if (view !== live.view || subject(next) !== subject(live.route)) Object.assign(live, { view, data: null, error: null });
    live.route = next;
    draw();
    refresh();
  };
  document.addEventListener('visibilitychange', refresh);
  arrive();
  return arrive;
}

export const redraw = () => draw();

/** Loads the view now. */
export function refresh() {
  loadedAt = -Infinity;
  tick();
}

async function tick() {
  clearTimeout(timer);
  round?.abort();
  if (document.hidden && live.data) return;
  const { signal } = (round = new AbortController());
  const began = performance.now();
  const error = await update(signal).then(() => null, failure => failure);
  if (signal.aborted) return;
  live.error = error;
  if (error) loadedAt = -Infinity;
  if (isAbsent(error)) live.data = null;
  if (error?.code === 'unauthenticated') Object.assign(live, { data: null, role: null });
  else timer = setTimeout(tick, error ? beat : Math.max(beat, restFactor * (performance.now() - began)));
  draw();
}

async function update(signal) {
  if (!live.role) {
    const { role, now } = await call('GetOverview', {}, signal);
    live.role = role;
    setClock(now);
  }
  const listed = await call('ListServers', {}, signal);
  live.servers = listed.servers ?? [];
  if (listed.version === version && performance.now() - loadedAt < (live.view.maxAge ?? defaultMaxAge)) return;
  const data = await live.view.load(live.route, signal, live.data);
  signal.throwIfAborted();
  [live.data, version, loadedAt] = [data, listed.version, performance.now()];
}
