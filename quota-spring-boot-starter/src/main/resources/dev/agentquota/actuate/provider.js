import {resetQuotaState, runAction} from './actions.js';
import {getElement, renderRows, setTexts} from './dom.js';
import {formatAge, formatAmount, formatCompact, formatDateTime, formatPercent, formatRate, joinParts, truncateText} from './format.js';

const ONGOING_ERROR_MS = 10_000;

/** Formats the rate that the provider accepts, relative to the most utilized of the quota's rate limits. */
function formatAcceptedRate(quota) {
  const accepted = quota.pushback.acceptedPerSecond;
  const rates = quota.total.filter(limitUsage =>
      limitUsage.unit in accepted && limitUsage.unit !== 'usd' && limitUsage.periodSeconds < 86_400);
  const tightest = rates.map(limitUsage => ({limitUsage, value: accepted[limitUsage.unit] * limitUsage.periodSeconds}))
      .sort((a, b) => b.value / b.limitUsage.amount - a.value / a.limitUsage.amount)[0];
  if (!tightest) {
    return 'requests' in accepted ? `about ${formatRate(accepted.requests)}/s` : '';
  }
  const {limitUsage, value} = tightest;
  return `about ${formatCompact(Number(value.toPrecision(2)))}${limitUsage.limit.match(/^[\d.]+(.*?\/\S+)/)[1]} of ${limitUsage.limit}`;
}

function describeErrors(quota) {
  const {status, answers, latest} = quota.pushback;
  // A paused quota sends nothing, so its latest error still stands.
  const isOngoing = Date.parse(quota.time) - Date.parse(latest) < ONGOING_ERROR_MS
      || quota.adaptations.some(({kind, factor}) => kind === 'backoff' && factor === 0);
  // Only a 429 shows that the provider was at its limit.
  const rate = status === 429 && formatAcceptedRate(quota);
  return {
    title: rate ? `The provider allows ${quota.fleetFigures.length ? 'this node ' : ''}${rate}`
        : `The provider ${isOngoing ? 'answers' : 'answered'} ${status}`,
    detail: `It rejected ${answers === 1 ? 'one call' : `${answers} calls`} in 5 minutes, the last with ${status}, `
        + `${formatAge(latest, quota)}.`,
  };
}

function describeThrottling(quota) {
  const {headerLimit} = quota;
  const isLearned = quota.name.startsWith('model:') && quota.total.some(limitUsage => limitUsage.layer === 'annotation');
  return [
    quota.pushback && describeErrors(quota),
    headerLimit && {
      title: 'The provider’s rate limit headers lower this quota’s capacity',
      detail: `They reported ${formatAmount(headerLimit.remaining, headerLimit.unit)} remaining `
          + `${formatAge(headerLimit.latest, quota)}, less than the configured limit left.`,
    },
    isLearned && {
      title: `The provider’s limit is ${quota.total.map(limitUsage => limitUsage.limit).join(', ')}`,
      detail: 'It was learned from the rate limit headers.',
    },
  ].filter(Boolean);
}

export function showAdaptations(list, adaptations) {
  renderRows(list, 'adaptation-row', adaptations, adaptation => `${adaptation.kind} ${adaptation.target}`,
      (row, adaptation) => setTexts(row, {
    '.what': `${adaptation.kind} on ${truncateText(adaptation.target)}`,
    '.hint': joinParts(adaptation.cause, adaptation.until && `until ${formatDateTime(adaptation.until)}`),
    '.badge': adaptation.factor === 0 ? 'paused' : `at ${formatPercent(adaptation.factor)}`,
  }));
}

export function showProvider(quota) {
  renderRows(getElement('throttling'), 'entry-row', [...describeThrottling(quota).entries()], ([index]) => String(index),
      (row, [, {title, detail}]) => setTexts(row, {'.name': title, '.hint': detail}));
  showAdaptations(getElement('adaptations'), quota.adaptations);
  const isResettable = quota.adaptations.length > 0 || Boolean(quota.pushback);
  getElement('no-adaptations').hidden = isResettable || Boolean(quota.headerLimit);
  getElement('end-adaptations')?.toggleAttribute('hidden', !isResettable);
}

export function bindResetAdaptations() {
  getElement('end-adaptations').onclick = () => runAction(() => resetQuotaState('adaptations', {}, 'Adaptations have been reset.'));
}
