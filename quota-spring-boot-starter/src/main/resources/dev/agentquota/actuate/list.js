import {getElement, renderRows, setBadge, setBar, setMessage, setTexts} from './dom.js';
import {MODE_BADGE_CLASSES, findMostUtilized, formatAmount, formatCompact, formatPercent, getUtilization, joinParts,
    sumValues} from './format.js';
import {state} from './state.js';

const MAX_LISTED_COUNT = 100;

export function showQuotaList() {
  const filter = getElement('filter').value.trim().toLowerCase();
  const matches = state.quotas.filter(quota => quota.name.toLowerCase().includes(filter));
  if (matches.length > MAX_LISTED_COUNT) {
    const getContention = quota => sumValues(quota.waiting) + sumValues(state.history.get(quota.name).at(-1).refused);
    matches.sort((a, b) => getContention(b) - getContention(a));
  }
  getElement('filter').hidden = state.quotas.length <= 8;
  getElement('empty').hidden = state.quotas.length > 0;
  const omittedCount = matches.length - MAX_LISTED_COUNT;
  setMessage(getElement('more'), omittedCount > 0 ? `and ${omittedCount} more` : '');
  renderRows(getElement('quotas'), 'quota-row', matches.slice(0, MAX_LISTED_COUNT), quota => quota.name, (row, quota) => {
    const limitUsage = findMostUtilized(quota.total);
    const budget = quota.balances.find(balance => balance.budget === limitUsage?.limit);
    const waiting = sumValues(quota.waiting);
    const refusing = sumValues(state.history.get(quota.name).at(-1).refused) > 0;
    row.href = `#${encodeURIComponent(quota.name)}`;
    row.setAttribute('aria-current', quota.name === state.quota?.name);
    setTexts(row, {
      '.name': quota.name,
      '.summary': joinParts(budget ? `${formatAmount(budget.remaining, budget.unit)} left` : limitUsage
          ? `${formatPercent(getUtilization(limitUsage))} used` : 'no total limit',
          waiting && `${formatCompact(waiting)} waiting`),
    });
    setBar(row.querySelector('.bar'), limitUsage ? getUtilization(limitUsage) : 0);
    const [label, className] = quota.mode !== 'enforce' ? [quota.mode, MODE_BADGE_CLASSES[quota.mode]]
        : refusing ? ['refusing', 'bad']
        : [quota.adaptations.length ? 'adapting' : '', 'warn'];
    setBadge(row.querySelector('.badge'), label, className);
  });
}
