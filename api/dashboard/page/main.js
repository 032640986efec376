import { render } from './dom.js';
import { listenForKeys } from './keys.js';
import { follow, live } from './live.js';
import { viewOf } from './sections.js';
import { redeemCode } from './session.js';
import { shell } from './shell.js';
import { applyTheme } from './theme.js';

function draw() {
  document.title = `${live.view.title(live.route)} · Troupe`;
  render(document.getElementById('app'), shell());
}

applyTheme();
listenForKeys();
await redeemCode();
const arrive = follow(viewOf, draw);

window.addEventListener('hashchange', async () => {
  await redeemCode();
  const { path } = live.route;
  arrive();
  // A new view is read from its top, unless the link that led there is still on the screen.
  if (live.route.path !== path && !document.activeElement.closest('.tabs')) {
    document.querySelector('main')?.focus({ preventScroll: true });
    window.scrollTo(0, 0);
  }
});
