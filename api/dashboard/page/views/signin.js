// What is shown without a good credential.

import { h } from '../dom.js';
import { sentence } from '../format.js';
import { refresh } from '../live.js';
import { signedInByHand, signIn } from '../session.js';

export function signInView(error) {
  const submit = event => {
    event.preventDefault();
    // No token has other characters, and a header could not carry them.
    signIn(new FormData(event.target).get('token').replace(/[^!-~]/g, ''));
    refresh();
  };
  const problem = h('p.notice.bad', { role: 'alert' }, `${sentence(error.message)}.`);
  return h('main.signin', { key: 'signin' }, h('form.panel', { onsubmit: submit },
    h('img', { src: 'icon.svg', alt: '' }), h('h1', 'Sign in to Troupe'),
    error.byLink ? problem : [
      h('p.muted', 'Paste an admin’s or a viewer’s token. It is kept until this tab is closed.'),
      h('label.field', 'Token', h('input', { name: 'token', type: 'password', required: true, autocomplete: 'off', mount: input => input.focus() })),
      signedInByHand() && problem,
      h('button.primary', 'Sign in'),
    ]));
}
