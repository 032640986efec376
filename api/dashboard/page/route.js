// The address holds all that decides what is shown, so that links, reloads and Back all work.

/** The present address: the parts of its path, and its query. */
export function route() {
  const [path, query] = location.hash.slice(1).split('?');
  return { path, parts: path.split('/').filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const link = (...parts) => `#/${parts.map(encodeURIComponent).join('/')}`;

/** The present address with another query, which begins at the first page unless it says otherwise. */
export function withQuery(changes) {
  const { path, query } = route();
  for (const [name, values] of Object.entries({ page: [], ...changes })) {
    query.delete(name);
    for (const value of [values].flat()) if (value !== '') query.append(name, value);
  }
  return `#${path}${query.size ? `?${query}` : ''}`;
}

export function setQuery(changes) {
  location.replace(withQuery(changes));
}

/** The token of the page that is shown. The query keeps those before it, for the way back. */
export const pageToken = query => query.getAll('page').at(-1);
