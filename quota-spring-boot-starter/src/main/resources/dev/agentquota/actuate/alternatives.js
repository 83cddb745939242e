import {getElement, renderRows, setBadge, setTexts} from './dom.js';
import {formatAge, formatCompact, formatPercent, joinParts, sumValues} from './format.js';
import {getAlternativeId} from './history.js';
import {state} from './state.js';

const SHARE_SAMPLE_COUNT = 10;

/** Shows which alternatives served the calls of the last few samples. A call that failed was not served. */
export function showAlternatives(quota) {
  const previousCounts = state.history.get(quota.name).slice(-SHARE_SAMPLE_COUNT)[0].alternatives;
  const countRecent = (alternative, counter) =>
      alternative[counter] - (previousCounts.get(getAlternativeId(alternative))?.[counter] ?? 0);
  const countServed = alternative => Math.max(0, countRecent(alternative, 'admitted') - countRecent(alternative, 'failed'));
  const totalCount = sumValues(quota.alternatives.map(countServed));
  getElement('alternatives-card').hidden = quota.alternatives.length === 0;
  renderRows(getElement('alternatives'), 'adaptation-row', quota.alternatives, getAlternativeId, (row, alternative) => {
    setTexts(row, {
      '.what': joinParts(alternative.model, alternative.quotas.join(', ')),
      '.hint': joinParts(`${formatCompact(alternative.admitted)} admitted`,
          alternative.failed && `${formatCompact(alternative.failed)} failed`, `last ${formatAge(alternative.latest, quota)}`),
    });
    const servedCount = countServed(alternative);
    setBadge(row.querySelector('.badge'), ...countRecent(alternative, 'failed') > servedCount ? ['failing', 'bad']
        : [servedCount ? `serving ${formatPercent(servedCount / totalCount)}` : '', alternative.choice === 0 ? 'good' : 'warn']);
  });
}
