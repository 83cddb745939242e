import {normalizeKeyInput, resumeKey, runRowAction} from './actions.js';
import {fetchKey} from './api.js';
import {getElement, renderRows, setBar, setText, setTexts, setTruncatedText, showNotification} from './dom.js';
import {findMostUtilized, formatCompact, formatDuration, formatEnumName, formatPercent, getUtilization, joinParts} from './format.js';
import {openKeyDialog} from './key-dialog.js';

export function showKeys(keys) {
  const maxCallCount = Math.max(1, ...keys.map(key => key.recentCalls));
  getElement('keys-table').hidden = keys.length === 0;
  getElement('no-keys').hidden = keys.length > 0;
  renderRows(getElement('keys'), 'key-row', keys, key => key.key, (row, key) => {
    const limitUsage = findMostUtilized(key.limits);
    const paused = key.mode === 'paused';
    row.classList.toggle('paused', paused);
    const hasCredit = key.balances.some(({budget, credit, remaining}) => budget === limitUsage?.limit && credit > 0 && remaining > 0);
    setTruncatedText(row.querySelector('.name'), key.key);
    setTexts(row, {
      '.tier': key.tier ?? '',
      '.calls': formatCompact(key.recentCalls),
      '.priority': key.priority ? formatEnumName(key.priority) : '–',
      '.refused': key.recentCalls ? formatPercent(key.recentRefusals / key.recentCalls) : '–',
      '.waiting': joinParts(formatCompact(key.waiting), key.waitedMillis && formatDuration(key.waitedMillis)),
      '.limit': limitUsage ? `${formatPercent(getUtilization(limitUsage))} of ${limitUsage.limit}${hasCredit ? ', plus credit' : ''}`
          : 'no per-key limit',
      '.status': key.status,
    });
    setBar(row.querySelector('.share'), key.recentCalls / maxCallCount, {highlight: false});
    setBar(row.querySelector('.use'), limitUsage ? getUtilization(limitUsage) : 0, {highlight: !hasCredit});
    row.querySelector('.use').hidden = !limitUsage;
    row.querySelector('.name').onclick = () => openKeyDialog(key);
    const actionButton = row.querySelector('.action button');
    if (actionButton) {
      setText(actionButton, paused ? 'Resume' : 'Pause…');
      actionButton.setAttribute('aria-label', `${paused ? 'Resume' : 'Pause'} ${key.key}`);
      actionButton.onclick = () => paused ? runRowAction(getElement('keys'), () => resumeKey(key.key))
          : openKeyDialog(key, {focusPause: true});
    }
  });
}

export function bindKeySearch() {
  getElement('find').onsubmit = event => {
    event.preventDefault();
    const key = normalizeKeyInput(event.target.elements.key.value);
    if (key) {
      fetchKey(key).then(openKeyDialog, error => showNotification(error.message, true));
    }
  };
}
