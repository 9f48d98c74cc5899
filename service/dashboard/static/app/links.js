// Every view has an address after the #, so it can be shared, and works under a proxy's prefix.

/** The server's URL, as this browser reaches it, less any password for a proxy. */
export const server = new URL(".", location.origin + location.pathname).href.replace(/\/$/, "");

export function withQuery(path, values = {}) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
  return query.size ? `${path}?${query}` : path;
}

/** In place of an alias, for the text that a kernel first came with. */
export const FIRST_NAMES = "first";

/** An address whose `names` has an alias shows a kernel in that one's names, and so does all that it leads to. */
export const inNames = (path, query) => withQuery(path, { names: here().query.names, ...query });

export const toJob = (id, query) => inNames(`#/jobs/${id}`, query);
export const toTrial = (jobId, number, query) => inNames(`#/jobs/${jobId}/trials/${number}`, query);
export const toKernel = (id, query) => inNames(`#/kernels/${id}`, query);
export const toSubmit = (query) => inNames("#/submit", query);
export const toModel = (id) => `#/models/${id}`;

/** The route for a job, or for one of its parts. */
export const ofJob = (id, part = "", query) => inNames(`_dashboard/jobs/${encodeURIComponent(id)}${part}`, query);

export function here() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Put a choice made within a page into its address, with no step in the history. */
export function remember(values) {
  const { path, query } = here();
  history.replaceState(history.state, "", withQuery(`#${path}`, { ...query, ...values }));
}

/** A page's number from an address, counted from 0. */
export const pageOf = (text) => (/^[1-9]\d{0,6}$/.test(text) ? Number(text) - 1 : 0);
export const pageText = (page) => (page ? page + 1 : null);
