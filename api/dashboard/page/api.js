// Calls the API, in Connect's JSON protocol.

import { token } from './session.js';

const clusterCalls = new Set(['ListServers', 'ChangeNode']);
const patience = 8000;

/** A failed call. Its code is Connect's, or "offline" if not even the page's own server answered. */
export class CallError extends Error {
  constructor(code, message, byLink = false) {
    super(message);
    Object.assign(this, { code, byLink });
  }
}

async function post(method, headers, body, signal) {
  const service = clusterCalls.has(method) ? 'ClusterService' : 'TroupeService';
  if (token()) headers.Authorization = `Bearer ${token()}`;
  const response = await fetch(`troupe.v1.${service}/${method}`, { method: 'POST', headers, body, signal }).catch(offline);
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new CallError(refusal.code ?? 'unknown', refusal.message ?? `the server answered with status ${response.status}`,
    response.headers.get('Troupe-Sign-In') === 'link');
}

function offline(error) {
  throw error.name === 'AbortError' ? error : new CallError('offline', 'what serves this page does not answer: check that it is still running');
}

export async function call(method, request = {}, signal = undefined) {
  const headers = { 'Content-Type': 'application/json', 'Connect-Timeout-Ms': patience };
  const limits = [AbortSignal.timeout(2 * patience), signal].filter(Boolean);
  const response = await post(method, headers, JSON.stringify(request), AbortSignal.any(limits));
  return response.json().catch(offline);
}

// Each message of a stream follows a byte of flags and four of its length.
const prefix = 5, endOfStream = 2;

/** Yields the responses of a streaming call. */
export async function* stream(method, request, signal) {
  const message = new TextEncoder().encode(JSON.stringify(request));
  const head = new DataView(new ArrayBuffer(prefix));
  head.setUint32(1, message.length);
  const response = await post(method, { 'Content-Type': 'application/connect+json' }, join(new Uint8Array(head.buffer), message), signal);
  const reader = response.body.getReader(), decoder = new TextDecoder();
  let held = new Uint8Array();
  const take = async length => {
    while (held.length < length) {
      const { value, done } = await reader.read().catch(offline);
      if (done) throw new CallError('unavailable', 'the stream was cut off');
      held = join(held, value);
    }
    const taken = held.slice(0, length);
    held = held.subarray(length);
    return taken;
  };
  for (;;) {
    const frame = new DataView((await take(prefix)).buffer);
    const value = JSON.parse(decoder.decode(await take(frame.getUint32(1))));
    if (!(frame.getUint8(0) & endOfStream)) yield value;
    else if (value.error) throw new CallError(value.error.code, value.error.message);
    else return;
  }
}

function join(first, second) {
  const both = new Uint8Array(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}
