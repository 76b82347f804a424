// Calls the HTTP API. A token stays in this tab's session storage, and is sent only as a header.

const tokenKey = "terrace.token";
/** A node that works has answered any read by then. One that hangs must not leave old figures looking current. */
const longestMs = 70_000;

/** @param {AbortSignal} signal @param {number} ms */
export const within = (signal, ms) => AbortSignal.any([signal, AbortSignal.timeout(ms)]);

/** A reply other than success. Status 0 means that there was none. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token Empty forgets it. */
export function keepToken(token) {
  if (token) {
    sessionStorage.setItem(tokenKey, token);
  } else {
    sessionStorage.removeItem(tokenKey);
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/**
 * Returns the reply's JSON, or throws a Refusal. A login that has ended is also announced as "loggedout".
 * @param {string} method @param {string} path
 * @param {{body?: object, signal?: AbortSignal, authorization?: string}} [options]
 */
export async function call(method, path, { body, signal, authorization } = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (authorization || hasToken()) {
    headers.set("Authorization", authorization ?? `Bearer ${sessionStorage.getItem(tokenKey)}`);
  }
  const request = { method, headers, signal, body: body && JSON.stringify(body) };
  const response = await fetch(`/v1${path}`, { ...request, cache: "no-store" }).catch(() => {
    throw new Refusal(0, "this node does not answer");
  });
  if (response.ok) {
    return response.json();
  }
  const problem = await response.json().catch(() => ({}));
  /** @type {{location: string, message: string}[]} */
  const causes = problem.errors ?? [];
  const message = causes.map((cause) => `${cause.location}: ${cause.message}`).join("; ") || problem.detail;
  if (response.status === 401 && !authorization) {
    dispatchEvent(new Event("loggedout"));
  }
  throw new Refusal(response.status, message ?? `this node answered with status ${response.status}`);
}

/** @param {Pick<View, "signal">} view @param {string} path @param {Record<string, string>} [query] */
export function get({ signal }, path, query = {}) {
  return call("GET", path + search(query), { signal: within(signal, longestMs) });
}

/** Makes a query string of the values that are not empty. @param {Record<string, string>} query */
export function search(query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return text && `?${text}`;
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
