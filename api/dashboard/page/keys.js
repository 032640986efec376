// The keys that work on every view.

import { modal } from './dialog.js';
import { h } from './dom.js';
import { sections } from './sections.js';

export function listenForKeys() {
  let going = false;
  document.addEventListener('keydown', event => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]')) return;
    if (event.target.matches('input, select')) {
      if (event.key === 'Escape') document.querySelector('main')?.focus({ preventScroll: true });
      return;
    }
    const section = going && sections.find(({ key }) => key === event.key);
    going = event.key === 'g';
    if (section) location.assign(section.href);
    else if (event.key === '/') document.querySelector('main input')?.focus();
    else if (event.key === '?') showKeys();
    else if (event.key === 'j' || event.key === 'k') stepRow(event.key === 'j' ? 1 : -1);
    else return;
    event.preventDefault();
  });
}

function stepRow(by) {
  const rows = [...document.querySelectorAll('main tbody tr')].filter(row => row.querySelector('a'));
  const at = rows.indexOf(document.activeElement.closest('tr'));
  rows[at < 0 ? 0 : at + by]?.querySelector('a').focus();
}

export function showKeys() {
  const keys = [
    ...sections.map(({ key, title }) => [['g', key], `Go to ${title}`]),
    [['/'], 'Filter'], [['j', 'k'], 'Next and previous row'], [['←', '↑', '↓', '→'], 'Move in the map and the tree'],
    [['Esc'], 'Leave a box or a dialog'], [['?'], 'Show these keys'],
  ];
  modal(close => [
    h('h2', { id: 'dialog-title' }, 'Keys'),
    h('dl.keys', keys.map(([presses, effect]) => [h('dt', presses.map(press => h('kbd', press))), h('dd', effect)])),
    h('footer', h('button', { onclick: close }, 'Close')),
  ]);
}
