import {buildQuotaPath, fetchJson, sendRequest} from './api.js';
import {showBalances} from './balances.js';
import {drawBars} from './charts.js';
import {DAY_MS, bindDateInputs, formatDateRange, resolveDateRange, toIsoDate} from './date-range.js';
import {getElement, renderRows, setMessage, setText, setTexts, showNotification} from './dom.js';
import {formatAmount, formatCompact, formatNumber, sumValues} from './format.js';
import {showRankings} from './rankings.js';
import {createReloader} from './reloader.js';
import {state} from './state.js';

const REPORT_TIMEOUT_MS = 300_000;
const RATE_WINDOW_DAYS = 3;
const MAX_RANGE_DAYS = 366;

/** The summary of loadedQuery, or null while it is loading or cannot be read. */
let summary = null;
let loadedQuery = '';
let selectedUnit = '';

const reloader = createReloader({
  minDelayMs: 5000,
  onResult: result => setSummary(result, ''),
  onError: error => setSummary(null, `The ledger cannot be read. ${error.message}`),
});

export const invalidateLedger = reloader.invalidate;

export function clearLedger() {
  loadedQuery = selectedUnit = '';
  reloader.invalidate();
  setSummary(null, '');
}

function setSummary(result, problem) {
  summary = result;
  setMessage(getElement('ledger-problem'), problem);
  getElement('ledger').hidden = getElement('csv').hidden = !summary;
  if (summary) {
    showSummary();
  }
}

function loadSummary(quota) {
  const range = resolveDateRange(quota.today);
  const query = buildQuotaPath(quota.name, '/spend/summary', {...range, unit: selectedUnit});
  const dayCount = (Date.parse(range.to) - Date.parse(range.from)) / DAY_MS + 1;
  const isValid = dayCount >= 1 && dayCount <= MAX_RANGE_DAYS;
  if (query !== loadedQuery) {
    loadedQuery = query;
    reloader.invalidate();
    setSummary(null, isValid ? '' : `Choose a first and a last day that span 1 to ${MAX_RANGE_DAYS} days.`);
  }
  if (isValid) {
    reloader.reloadIfDue(() => fetchJson(query, {timeout: REPORT_TIMEOUT_MS}));
  }
}

function showSummary() {
  const {from, to, unit, units, total, days} = summary;
  setTexts(document, {'#spent': formatNumber(total, unit), '#spent-unit': unit});
  document.querySelectorAll('[data-range]').forEach(label => setText(label, formatDateRange(summary)));
  renderRows(getElement('unit'), 'path-option', [...new Set([...units, unit])], name => name, setText);
  getElement('unit').value = unit;
  showRankings(summary);
  const bars = [];
  for (let ms = Date.parse(from); ms <= Date.parse(to); ms += DAY_MS) {
    bars.push({day: toIsoDate(ms), label: new Date(ms).getUTCDate(), value: days[toIsoDate(ms)] ?? 0});
  }
  drawBars(getElement('days'), bars, {format: formatCompact, formatTitle: bar => `${bar.day}: ${formatAmount(bar.value, unit)}`});
}

/** Returns the spend per millisecond over the last RATE_WINDOW_DAYS full days, or 0 if they precede the budget's period. */
function getRecentRate({unit, beganAt}) {
  const dayTimestamps = Array.from({length: RATE_WINDOW_DAYS}, (unused, i) => Date.parse(state.quota.time) - (i + 1) * DAY_MS);
  return summary?.unit === unit && dayTimestamps.at(-1) >= Date.parse(beganAt)
      ? sumValues(dayTimestamps.map(ms => summary.days[toIsoDate(ms)] ?? 0)) / (RATE_WINDOW_DAYS * DAY_MS) : 0;
}

export function showBilling(quota) {
  getElement('money').hidden = !quota.ledger && quota.balances.length === 0 && !quota.keys.some(key => key.balances.length);
  getElement('ledger-controls').hidden = !quota.ledger;
  showBalances(getElement('balances'), quota.balances, {samples: state.history.get(quota.name), getRecentRate});
  if (quota.ledger) {
    loadSummary(quota);
  }
}

async function downloadCsv() {
  const {name} = state.quota;
  const {from, to, tools} = summary;
  const response = await sendRequest(buildQuotaPath(name, '/spend', {from, to, by: `day,key,agent,model${tools.count ? ',tool' : ''}`}),
      {headers: {Accept: 'text/csv'}, timeout: REPORT_TIMEOUT_MS});
  const href = URL.createObjectURL(await response.blob());
  const period = getElement('month').value.startsWith('month') ? from.slice(0, 7) : `${from}-${to}`;
  Object.assign(document.createElement('a'), {href, download: `${name}-${period}.csv`}).click();
  URL.revokeObjectURL(href);
}

export function bindLedgerControls() {
  bindDateInputs();
  getElement('unit').onchange = ({target}) => selectedUnit = target.value;
  getElement('ledger-controls').onchange = () => loadSummary(state.quota);
  addEventListener('resize', () => summary && showSummary());
  getElement('csv').onclick = event => {
    event.preventDefault();
    downloadCsv().catch(error => showNotification(error.message, true));
  };
}
