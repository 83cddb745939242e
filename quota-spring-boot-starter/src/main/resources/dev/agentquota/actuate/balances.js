import {renderRows, setBadge, setBar, setTexts} from './dom.js';
import {formatAmount, formatDateTime, formatDuration, formatNumber, joinParts} from './format.js';
import {state} from './state.js';

const MIN_OBSERVATION_MS = 10_000;
const EPSILON = 1e-10;

/**
 * Forecasts when a budget is exhausted, from the higher of the period's average spend rate and recentRate. observedRate,
 * which covers only the page's short history, is used only if it is more than twice as high.
 */
function forecastDepletion(balance, now, {recentRate, observedRate}) {
  // beganAt is in the future while a period that a change of renews-on has lengthened is in its first part.
  const elapsedMs = now - Date.parse(balance.beganAt);
  const baselineRate = balance.beganAt ? Math.max(recentRate, elapsedMs < 0 ? 0 : balance.spent / Math.max(1, elapsedMs)) : 0;
  const isSurge = observedRate > 2 * baselineRate;
  const remainingMs = balance.remaining / (isSurge ? observedRate : baselineRate);
  if (now + remainingMs < Date.parse(balance.resetsAt)) {
    return [`Runs out in ${formatDuration(remainingMs)} at ${isSurge ? 'the latest' : 'this'} rate`, 'warn'];
  }
  return [balance.beganAt && balance.spent > 0 ? 'Lasts at this rate' : '', 'good'];
}

function getObservedRate(balance, samples) {
  const firstSample = samples.find(sample => sample.spent.has(balance.budget));
  const elapsedMs = firstSample ? samples.at(-1).time - firstSample.time : 0;
  return elapsedMs < MIN_OBSERVATION_MS ? 0 : (balance.spent - firstSample.spent.get(balance.budget)) / elapsedMs;
}

/** Returns the part of balance.remaining that is not credit. Only a key's longest budget includes its credit. */
export function getPlanRemainder({limit, spent, held, credit, remaining}) {
  const includesCredit = credit > 0 && remaining - Math.max(0, limit - spent - held) > EPSILON;
  return includesCredit ? Math.max(0, Number((remaining - credit).toFixed(9))) : remaining;
}

/** Returns the badge of a budget that is not simply in use, or null. */
function describeExhaustion(balance, spentBudgets) {
  if (balance.remaining <= 0 && balance.held > 0 && balance.spent < balance.limit) {
    return ['Held by running calls', 'warn'];
  }
  if (balance.remaining <= 0 || spentBudgets.includes(balance.budget)) {
    return ['Spent', 'bad'];
  }
  return getPlanRemainder(balance) === 0 ? ['Paying from credit', 'good'] : null;
}

export function showBalances(list, balances, {spentBudgets = [], samples = [], getRecentRate = () => 0}) {
  const now = Date.parse(state.quota.time);
  renderRows(list, 'balance-row', balances, balance => balance.budget, (row, balance) => {
    const {unit, limit, spent, held, credit, remaining} = balance;
    const planRemainder = getPlanRemainder(balance);
    const resetsInMs = Date.parse(balance.resetsAt) - now;
    setTexts(row, {
      '.left': formatNumber(planRemainder, unit),
      '.of': `${unit} left of ${balance.budget}`,
      '.credit': credit ? `${formatAmount(Math.abs(credit), unit)} ${credit > 0 ? 'of credit' : 'owed'}` : '',
      '.hint': joinParts(`${formatNumber(spent, unit)} spent`, held && `${formatNumber(held, unit)} held`,
          resetsInMs > 0
              && `${balance.beganAt ? 'resets' : 'replenished'} in ${formatDuration(resetsInMs)}, ${formatDateTime(balance.resetsAt)}`),
    });
    setBar(row.querySelector('.bar'), limit > 0 ? 1 - planRemainder / limit : 1, {highlight: planRemainder === remaining});
    setBadge(row.querySelector('.badge'), ...describeExhaustion(balance, spentBudgets) ?? forecastDepletion(balance, now,
        {recentRate: getRecentRate(balance), observedRate: getObservedRate(balance, samples)}));
  });
}
