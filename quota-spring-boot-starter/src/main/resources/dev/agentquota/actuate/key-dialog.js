import {clearForm, formatUnseenWarning, getModePath, resetQuotaState, resumeKey, runAction, setOverride} from './actions.js';
import {getPlanRemainder, showBalances} from './balances.js';
import {requireConfirmation} from './confirm.js';
import {getElement, renderRows, setBar, setMessage, setTexts, setTruncatedText} from './dom.js';
import {formatCompact, formatEnumName, formatExactAmount, getUtilization, joinParts, truncateText} from './format.js';
import {clearKeyHistory, showKeyHistory} from './key-history.js';
import {showAdaptations} from './provider.js';
import {state} from './state.js';

export function showKey() {
  const key = state.key;
  setTruncatedText(getElement('key-name'), key.key);
  setTexts(document, {
    '#key-status': key.status,
    '#key-facts': joinParts(`mode ${key.mode}`, key.tier && `tier ${key.tier}`, `weight ${key.weight}`,
        key.priority && `priority ${formatEnumName(key.priority)}`, `${formatCompact(key.waiting)} waiting`),
  });
  setMessage(getElement('key-unseen'), formatUnseenWarning(key));
  showBalances(getElement('key-balances'), key.balances, {spentBudgets: key.spentBudgets});
  renderRows(getElement('key-limits'), 'limit-row', key.limits, limitUsage => `${limitUsage.loan} ${limitUsage.limit}`,
      (row, limitUsage) => {
    const balance = key.balances.find(({budget}) => budget === limitUsage.limit);
    const remaining = balance ? getPlanRemainder(balance) : limitUsage.remaining;
    setTexts(row, {
      '.limit': limitUsage.loan ? `${limitUsage.limit} to borrow` : limitUsage.limit,
      '.hint': `from ${limitUsage.source} (${limitUsage.layer})`,
      '.left': `${formatCompact(limitUsage.unit === 'requests' ? Math.floor(remaining) : remaining)} left`,
    });
    setBar(row.querySelector('.bar'), getUtilization(limitUsage));
    row.querySelector('.bar').hidden = Boolean(balance); // its balance has the bar
  });
  showKeyHistory(key.key);
  showAdaptations(getElement('key-adaptations'), key.adaptations);
  if (state.setup.writable) {
    getElement('resume').hidden = key.mode !== 'paused';
    getElement('pause').hidden = getElement('key-actions').querySelector('label').hidden = key.mode === 'paused';
  }
}

export function openKeyDialog(key, {focusPause = false} = {}) {
  state.key = key;
  clearKeyHistory();
  showKey();
  getElement('key-dialog').querySelectorAll('[data-writes]').forEach(clearForm);
  getElement('key-dialog').showModal();
  if (focusPause) {
    getElement('key-actions').elements.ttl.focus();
  }
}

async function resetUsage({key, balances}) {
  const spentAmounts = balances.map(({spent, unit, budget}) => `${formatExactAmount(spent, unit)} spent of ${budget}`);
  await requireConfirmation(`Reset the usage of ${truncateText(key)}?`,
      `This clears ${spentAmounts.join(' and ') || 'its use of every rate limit'}, so the key can use it again. It cannot be undone.`);
  return resetQuotaState('usage', {key}, `The usage of ${truncateText(key)} has been reset.`);
}

export function bindKeyActions() {
  const form = getElement('key-actions');
  const runActionAndClose = action => runAction(async () => {
    const message = await action(state.key);
    getElement('key-dialog').close();
    return message;
  }, form);
  form.onsubmit = event => {
    event.preventDefault();
    runActionAndClose(async key => `${await setOverride(getModePath(key.key), 'paused', form.elements.ttl.value)} ${formatUnseenWarning(key)}`);
  };
  getElement('resume').onclick = () => runActionAndClose(key => resumeKey(key.key));
  getElement('reset-usage').onclick = () => runAction(() => resetUsage(state.key), form);
}
