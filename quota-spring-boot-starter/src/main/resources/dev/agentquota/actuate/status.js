import {getElement, setBadge, setMessage, setText} from './dom.js';
import {formatDuration, joinParts} from './format.js';

const STALE_MS = 3000;

let refreshedAt = null;
let errorMessage = '';

/** Updates the badge in the window's corner and its copy in the dialog, which covers the first. */
export function showDataAge() {
  const ageMs = refreshedAt === null ? null : performance.now() - refreshedAt;
  const isStale = Boolean(errorMessage) || ageMs > STALE_MS;
  const isStoreDown = !getElement('store-problem').hidden;
  const text = ageMs === null ? (errorMessage ? 'offline' : 'connecting')
      : isStale ? `${errorMessage ? 'offline · ' : ''}data ${formatDuration(Math.max(1000, ageMs))} old`
      : isStoreDown ? 'store down' : 'live';
  document.querySelectorAll('[data-age]')
      .forEach(badge => setBadge(badge, text, errorMessage || isStoreDown ? 'bad' : isStale ? 'warn' : 'good'));
  getElement('quota').classList.toggle('stale', Boolean(errorMessage));
}

export function showRefreshResult(failure) {
  errorMessage = failure?.message ?? '';
  refreshedAt = failure ? refreshedAt : performance.now();
  setMessage(getElement('problem'), errorMessage);
  showDataAge();
}

export function showStoreStatus({name, nodes, outages, failure}) {
  const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
  setText(getElement('store'), joinParts(`Store: ${name}`, nodes && formatCount(nodes, 'node'),
      outages && formatCount(outages, 'outage')));
  const consequence = nodes == null ? '' : ' Figures are this node’s own, and on-store-failure decides calls.';
  setMessage(getElement('store-problem'), failure ? `The store is unavailable: ${failure.replace(/\.$/, '')}.${consequence}` : '');
}
