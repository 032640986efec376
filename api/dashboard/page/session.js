// Keeps the page's credential. It is never a cookie, which the other ports of this host would be sent.

const name = `troupe token ${location.pathname}`;

export const token = () => sessionStorage.getItem(name) ?? localStorage.getItem(name);

/** Keeps one of the cluster's own tokens, for this tab alone. */
export function signIn(text) {
  sessionStorage.setItem(name, text);
}

export const signedInByHand = () => sessionStorage.getItem(name) !== null;

export function signOut() {
  sessionStorage.removeItem(name);
}

/** Exchanges the code in a link from `troupe ui`. What it gets dies with that command, so tabs may share it. */
export async function redeemCode() {
  const code = location.hash.match(/^#code=(\w+)$/)?.[1];
  if (!code) return;
  history.replaceState(null, '', '#/');
  const response = await fetch('session', { method: 'POST', headers: { Authorization: `Bearer ${code}` } }).catch(() => null);
  if (response?.ok) localStorage.setItem(name, await response.text());
}
