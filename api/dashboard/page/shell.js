// What surrounds every view: the navigation, and what is shown while there is no data or no answer.

import { h } from './dom.js';
import { sentence, word } from './format.js';
import { icon } from './icons.js';
import { showKeys } from './keys.js';
import { isAbsent, live, refresh } from './live.js';
import { sectionOf, sections } from './sections.js';
import { signedInByHand, signOut } from './session.js';
import { switchTheme } from './theme.js';
import { signInView } from './views/signin.js';
import { empty, panel } from './widgets.js';

export function shell() {
  const { error, data, view, route } = live;
  if (error?.code === 'unauthenticated') return signInView(error);
  return [
    h('button.skip', { onclick: () => document.querySelector('main').focus() }, 'Skip to the content'),
    sidebar(),
    h('main', { tabindex: -1, 'aria-busy': !data && !error },
      data && error && h('p.notice.bad', { role: 'alert' }, icon('alert'), h('span', h('b', 'This may be out of date. '), `${sentence(error.message)}. Trying again…`)),
      data ? h('.view', { class: error && 'stale' }, view.render(data, route)) : placeholder(error)),
  ];
}

function placeholder(error) {
  if (!error) return h('p.loading', 'Loading…');
  return h('div', { key: 'error', role: 'alert' }, panel('', null, isAbsent(error)
    ? empty('search', error.code === 'not_found' ? 'Not found' : 'Not available', `${sentence(error.message)}. `, h('a', { href: sectionOf(live.route)?.href ?? '#/' }, 'Go back'))
    : empty('alert', 'This could not be loaded', `${sentence(error.message)}. Trying again…`)));
}

function sidebar() {
  const current = sectionOf(live.route);
  const down = live.error && !isAbsent(live.error);
  const tool = (picture, label, onclick) => h('button.tool', { title: label, 'aria-label': label, onclick }, icon(picture));
  const leave = () => {
    signOut();
    refresh();
  };
  return h('aside.sidebar',
    h('p.brand', h('img', { src: 'icon.svg', alt: '' }), 'Troupe'),
    h('nav', { 'aria-label': 'Sections' }, sections.map(section =>
      h('a', { href: section.href, 'aria-current': section === current ? 'page' : null }, icon(section.name), section.title))),
    h('footer',
      h('p.pulse', { class: down ? 'bad' : 'good' }, down ? 'No answer' : ['Live', live.role && h('span.muted', ` · ${word(live.role)}`)]),
      tool('keys', 'Keys', showKeys), tool('theme', 'Light or dark', switchTheme), signedInByHand() && tool('leave', 'Sign out', leave)));
}
