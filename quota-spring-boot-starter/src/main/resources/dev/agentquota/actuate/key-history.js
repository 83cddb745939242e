import {buildQuotaPath, fetchJson, fetchRecords} from './api.js';
import {showDecisions} from './decisions.js';
import {getElement, setMessage} from './dom.js';
import {showRecords} from './records.js';
import {createReloader} from './reloader.js';
import {state} from './state.js';

const RECORD_COUNT = 20;
const FILTERED_RECORD_COUNT = 500;

/** Each list is loaded separately, because decisions stay readable while the store is down. */
const SECTIONS = [
  {
    id: 'key-decisions',
    minDelayMs: 1000,
    show: showDecisions,
    load: async key => (await fetchJson(buildQuotaPath(state.quota.name, '/decisions', {key}))).decisions,
  },
  {
    id: 'key-records',
    minDelayMs: 3000,
    show: showRecords,
    load: key => fetchRecords({key, kind: 'call,expired,adjustment,correction,reset', ...readRecordFilter()}),
  },
  {id: 'key-credits', minDelayMs: 5000, show: showRecords, load: key => fetchRecords({key, kind: 'credit', limit: RECORD_COUNT})},
].map(section => ({...section, reloader: createReloader({
  minDelayMs: section.minDelayMs,
  onResult: entries => showSection(section, entries, entries.length ? '' : 'None.'),
  onError: error => showSection(section, [], `Cannot be read. ${error.message}`),
})}));

function readRecordFilter() {
  const {run, before} = getElement('record-filter').elements;
  const filter = {run: run.value.trim(), to: before.value && new Date(before.value).toISOString()};
  return {...filter, limit: filter.run || filter.to ? FILTERED_RECORD_COUNT : RECORD_COUNT};
}

export function bindRecordFilter() {
  getElement('record-filter').onsubmit = event => {
    event.preventDefault();
    invalidateKeyHistory();
    showKeyHistory(state.key.key);
  };
}

function showSection({id, show}, entries, message) {
  const list = getElement(id);
  show(list, entries);
  list.hidden = entries.length === 0;
  setMessage(list.nextElementSibling, message);
}

export const invalidateKeyHistory = () => SECTIONS.forEach(section => section.reloader.invalidate());

export function clearKeyHistory() {
  getElement('record-filter').reset();
  invalidateKeyHistory();
  SECTIONS.forEach(section => showSection(section, [], 'Loading…'));
}

export function showKeyHistory(key) {
  document.querySelectorAll('[data-ledger]').forEach(element => element.hidden = !state.quota.ledger);
  SECTIONS.filter(section => !getElement(section.id).parentElement.hidden)
      .forEach(section => section.reloader.reloadIfDue(() => section.load(key)));
}
