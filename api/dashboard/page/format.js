// Turns values into words. The API gives 64-bit numbers as strings, and leaves out those that are zero.

const hazardous = /[\0-\x08\n-\x1f\x7f-\x9f\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

/** Spells out the characters that would hide or reorder text, as the command line does. */
export function visible(text) {
  return text.replace(hazardous, character => {
    const code = character.charCodeAt(0);
    return { '\n': '\\n', '\r': '\\r' }[character] ?? (code < 0x80 ? `\\x${hex(code, 2)}` : `\\u${hex(code, 4)}`);
  });
}

const hex = (code, digits) => code.toString(16).padStart(digits, '0');

const decimal = new Intl.NumberFormat('en', { maximumFractionDigits: 2 });

export const number = value => Number(value ?? 0);
export const count = value => decimal.format(number(value));
export const counted = (value, noun) => `${count(value)} ${noun}${number(value) === 1 ? '' : 's'}`;
export const millis = value => count(number(value) / 1000);
export const share = (part, whole) => (number(whole) > 0 ? Math.min(number(part) / number(whole), 1) : 0);
export const percent = fraction => (fraction > 0 && fraction < 0.01 ? '<1%' : `${Math.round(fraction * 100)}%`);

/** The word for a value of an enumeration: "rolling back" for ROLLOUT_STATE_ROLLING_BACK. */
export const word = value => (value ?? '').replace(/^([A-Z]+_STATE|[A-Z]+)_/, '').replaceAll('_', ' ').toLowerCase();

export function bytes(value) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  const power = Math.floor(Math.log2(Math.max(number(value), 1)) / 10);
  return `${count(Math.round((10 * number(value)) / 1024 ** power) / 10)} ${units[power]}`;
}

export function duration(milliseconds) {
  const seconds = Math.floor(Math.max(milliseconds, 0) / 1000);
  for (const [size, unit, part, partUnit] of [[86400, 'd', 3600, 'h'], [3600, 'h', 60, 'm'], [60, 'm', 1, 's']]) {
    const rest = Math.floor((seconds % size) / part);
    if (seconds >= size) return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${partUnit}` : ''}`;
  }
  return seconds > 0 || milliseconds <= 0 ? `${seconds}s` : `${Math.round(milliseconds)}ms`;
}

let skew = 0;

/** Has ages follow the server's clock. */
export function setClock(timestamp) {
  skew = Date.parse(timestamp) - Date.now();
}

export const now = () => Date.now() + skew;

/** Milliseconds since 1970, of a Timestamp or of nanoseconds. */
export const instant = value => (/^\d+$/.test(value) ? Number(value) / 1e6 : Date.parse(value));

export function relative(value) {
  const age = now() - instant(value);
  if (Math.abs(age) < 1000) return 'just now';
  const rough = duration(Math.abs(age)).split(' ')[0];
  return age > 0 ? `${rough} ago` : `in ${rough}`;
}

const clockFormat = new Intl.DateTimeFormat('en', { timeStyle: 'medium', hourCycle: 'h23' });
const dateFormat = new Intl.DateTimeFormat('en', { dateStyle: 'medium', timeStyle: 'long', hourCycle: 'h23' });

export const clock = value => clockFormat.format(instant(value));
export const date = value => dateFormat.format(instant(value));
export const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);
export const byName = new Intl.Collator('en', { numeric: true }).compare;
