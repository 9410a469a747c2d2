// The address holds all of a page's state, after the `#`, which is never sent anywhere.

export function current() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [section, id] = path.split("/");
  return { section, id, path, query: Object.fromEntries(new URLSearchParams(search)) };
}

export function link(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${search && `?${search}`}`;
}

/** This page, with part of its query changed. */
export function here(changes) {
  const { path, query } = current();
  return link(path, { ...query, ...changes });
}

/** Takes a token or a ticket out of the address, and so out of this tab's history. */
export function takeCredential() {
  const token = new URLSearchParams(location.search).get("token");
  const ticket = location.hash.match(/^#ticket=(.*)/)?.[1];
  if (token === null && ticket === undefined) return null;
  history.replaceState(null, "", ticket === undefined ? `/${location.hash}` : "/");
  return ticket === undefined ? ["Bearer", token] : ["Ticket", ticket];
}
