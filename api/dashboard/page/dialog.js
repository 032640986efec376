// Modal dialogs, and the message that follows one.

import { h, render } from './dom.js';
import { visible } from './format.js';

/** Shows what `content(close)` describes, and returns what draws it again. */
export function modal(content) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  const draw = () => render(dialog, content(() => dialog.close()));
  dialog.setAttribute('aria-labelledby', 'dialog-title');
  dialog.onclose = () => {
    dialog.remove();
    // The button that opened it may have gone with the change that it made.
    if (document.activeElement === document.body) document.querySelector('main')?.focus({ preventScroll: true });
  };
  draw();
  dialog.showModal();
  dialog.querySelector('input')?.select();
  return draw;
}

/** Asks before a change. `submit` takes the form's values, and returns what to tell. A refusal keeps the form open. */
export function confirm({ title, text, fields, verb, dangerous, submit }) {
  let busy = false, problem = '';
  const send = async (event, close) => {
    event.preventDefault();
    if (busy) return;
    [busy, problem] = [true, ''];
    draw();
    try {
      toast(await submit(Object.fromEntries(new FormData(event.target))));
      close();
    } catch (error) {
      problem = `That failed: ${error.message}.`;
      if (!event.target.isConnected) toast(problem);
    }
    busy = false;
    draw();
  };
  const draw = modal(close => h('form', { onsubmit: event => send(event, close) },
    h('h2', { id: 'dialog-title' }, title), h('p.muted', text), fields,
    problem && h('p.notice.bad', { role: 'alert' }, problem),
    h('footer', h('button', { type: 'button', onclick: close }, 'Cancel'),
      h('button', { class: dangerous ? 'danger' : 'primary', 'aria-disabled': busy }, verb))));
}

let fading;

export function toast(text) {
  const place = document.getElementById('toast');
  place.textContent = visible(text);
  clearTimeout(fading);
  fading = setTimeout(() => place.replaceChildren(), 5000);
}
