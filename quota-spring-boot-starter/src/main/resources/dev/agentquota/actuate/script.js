import {clearForm, writeEvents} from './actions.js';
import {showAlternatives} from './alternatives.js';
import {buildQuotaPath, fetchJson} from './api.js';
import {bindCorrectionForm} from './correction.js';
import {bindCreditForm} from './credit.js';
import {getElement, setBadge, setMessage, setTexts} from './dom.js';
import {MODE_BADGE_CLASSES, sumValues, truncateText} from './format.js';
import {recordSample} from './history.js';
import {bindKeyActions, showKey} from './key-dialog.js';
import {bindRecordFilter, invalidateKeyHistory} from './key-history.js';
import {bindKeySearch, showKeys} from './keys.js';
import {showQuotaList} from './list.js';
import {bindLedgerControls, clearLedger, invalidateLedger, showBilling} from './money.js';
import {bindOverrideForm, showOverrides, showSettings} from './overrides.js';
import {bindResetAdaptations, showProvider} from './provider.js';
import {showRuns} from './runs.js';
import {showServer} from './server.js';
import {POLL_INTERVAL_MS, state} from './state.js';
import {showDataAge, showRefreshResult, showStoreStatus} from './status.js';
import {showTraffic} from './traffic.js';

/** Numbers the refreshes, so that a stale response is ignored. */
let refreshCount = 0;

function showQuota(quota) {
  getElement('quota').hidden = !quota;
  if (!quota) {
    return;
  }
  document.title = `${quota.name} · Agent Quota`;
  setBadge(getElement('mode'), quota.mode, MODE_BADGE_CLASSES[quota.mode]);
  setTexts(document, {
    '#name': quota.name,
    '#scope': quota.fleetFigures.length
        ? 'Spend, utilization, overrides and backoff are cluster-wide. The rest is this node’s.'
        : 'All figures are this node’s.',
  });
  showBilling(quota);
  showTraffic(quota);
  showKeys(quota.keys);
  showProvider(quota);
  showAlternatives(quota);
  showServer(quota);
  showRuns(quota);
  showOverrides(quota.overrides);
  showSettings(quota.settings);
}

function removeWriteControls() {
  const roots = [document, ...[...document.querySelectorAll('template')].map(template => template.content)];
  roots.forEach(root => root.querySelectorAll('[data-writes]').forEach(control => control.remove()));
  getElement('read-only').hidden = false;
}

async function loadSetup() {
  const setup = await fetchJson('?part=setup');
  if (!setup.api) {
    throw new Error('The quotas endpoint is not exposed. Add it to management.endpoints.web.exposure.include.');
  }
  state.setup = setup;
  (setup.writable ? [bindOverrideForm, bindKeyActions, bindResetAdaptations, bindCreditForm, bindCorrectionForm]
      : [removeWriteControls]).forEach(initialize => initialize());
}

function getQuotaNameFromUrl() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1);
  }
}

/** Selects the requested quota. By default keeps the current quota, or selects the one with the most waiting calls. */
function selectQuota(quotas, requestedName) {
  return requestedName ? quotas.find(quota => quota.name === requestedName)
      : quotas.find(quota => quota.name === state.quota?.name)
          ?? [...quotas].sort((a, b) => sumValues(b.waiting) - sumValues(a.waiting))[0];
}

function clearQuotaView() {
  document.querySelectorAll('dialog').forEach(dialog => dialog.close());
  getElement('find').reset();
  document.querySelectorAll('form[data-writes]').forEach(clearForm);
  clearLedger();
}

async function refreshPage() {
  const sequenceNumber = ++refreshCount;
  try {
    if (!state.setup) {
      await loadSetup();
    }
    const {store, quotas} = await fetchJson(state.setup.api);
    const time = performance.now();
    const requestedName = getQuotaNameFromUrl();
    const name = selectQuota(quotas, requestedName)?.name;
    const quota = name && await fetchJson(buildQuotaPath(name));
    const key = name && getElement('key-dialog').open && await fetchJson(buildQuotaPath(name, '', {key: state.key.key}));
    if (sequenceNumber !== refreshCount) {
      return;
    }
    if (name !== state.quota?.name) {
      clearQuotaView();
    }
    Object.assign(state, {quota, quotas: quotas.map(entry => entry.name === name ? quota : entry)});
    state.quotas.forEach(entry => recordSample(entry, time));
    setMessage(getElement('unknown'), requestedName && !quota ? `There is no quota named ${truncateText(requestedName)}.` : '');
    showStoreStatus(store);
    showQuotaList();
    showQuota(quota);
    if (key && key.key === state.key.key) {
      state.key = key;
      showKey();
    }
    showRefreshResult();
  } catch (error) {
    showRefreshResult(error);
  }
}

/** Skips refreshes while the tab is hidden, and backs off when the application responds slowly. */
async function pollEndpoint() {
  const startedAt = performance.now();
  if (!document.hidden) {
    await refreshPage();
  }
  setTimeout(pollEndpoint, Math.min(Math.max(POLL_INTERVAL_MS, 3 * (performance.now() - startedAt)), 10 * POLL_INTERVAL_MS));
}

getElement('filter').oninput = showQuotaList;
bindKeySearch();
bindRecordFilter();
bindLedgerControls();
addEventListener('hashchange', refreshPage);
writeEvents.addEventListener('write', () => {
  invalidateLedger();
  invalidateKeyHistory();
  refreshPage();
});
setInterval(showDataAge, POLL_INTERVAL_MS);
pollEndpoint();
