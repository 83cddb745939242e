import {state} from './state.js';

const TIMEOUT_MS = 15_000;

function createResponseError(response, message) {
  const statusMessage = {
    0: 'You are no longer signed in. Reload the page.',
    401: 'The user name or the password is wrong, or was not given.',
    403: 'You are not allowed to do that.',
  }[response.status];
  return Object.assign(new Error(statusMessage ?? (message || `The application answered ${response.status}.`)),
      {status: response.status});
}

function createNetworkError(isWrite) {
  if (!navigator.onLine) {
    return new Error('This device has no network.');
  }
  return new Error(`The application does not answer${isWrite ? ', so the change may or may not have been made' : ''}.`);
}

export async function sendRequest(path, {timeout = TIMEOUT_MS, ...options} = {}) {
  // fetch() rejects a relative URL if the page's URL contains credentials.
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    ...options,
    headers: {Accept: 'application/json', ...options.headers},
    cache: 'no-store',
    redirect: 'manual',
    signal: options.method ? null : AbortSignal.timeout(timeout), // a write may be waiting for a login prompt
  }).catch(() => Promise.reject(createNetworkError(options.method)));
  if (!response.ok) {
    throw createResponseError(response, (await response.json().catch(() => ({}))).message);
  }
  return response;
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

export function buildQuotaPath(name, suffix = '', query = {}) {
  const parameters = new URLSearchParams(query).toString();
  // Servers reject these characters in a path even when percent-encoded, and a browser would resolve a name such as "..".
  const selector = name.replace(/[/\\;%~]|^\./g, character => `~${character.charCodeAt(0).toString(16).toUpperCase()}`);
  return `${state.setup.api}/${encodeURIComponent(selector)}${suffix}${parameters && `?${parameters}`}`;
}

/** Sends a write with a new CSRF token. Retries with the cookie's token, which single-page configurations require. */
export async function sendWrite(method, path, body) {
  const {csrf} = await fetchJson('?part=setup');
  const sendWithToken = token => fetchJson(path, {
    method,
    headers: {'Content-Type': 'application/json', ...(csrf && {[csrf.header]: token})},
    body: JSON.stringify(body),
  });
  try {
    return await sendWithToken(csrf?.token);
  } catch (error) {
    const cookie = document.cookie.match(/(?:^|; )XSRF-TOKEN=([^;]+)/);
    if (csrf && cookie && [0, 401, 403].includes(error.status)) {
      return sendWithToken(decodeURIComponent(cookie[1]));
    }
    throw error;
  }
}

/** Returns the latest usage records of a key that have one of the comma-separated kinds, newest first. */
export const fetchRecords = async query =>
    (await fetchJson(buildQuotaPath(state.quota.name, '/records', {...query, order: 'newest-first'}))).records;

export const fetchKey = key => fetchJson(buildQuotaPath(state.quota.name, '', {key}));
