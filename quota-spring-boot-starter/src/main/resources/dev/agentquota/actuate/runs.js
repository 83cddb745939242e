import {getElement, renderRows, setBadge, setTexts} from './dom.js';
import {formatAge, formatAmount, joinParts, truncateText} from './format.js';

export function showRuns(quota) {
  getElement('runs-card').hidden = quota.runs.length === 0;
  renderRows(getElement('runs'), 'entry-row', quota.runs, run => JSON.stringify([run.tenant, run.id]), (row, run) => {
    const units = ['usd', 'tokens', 'requests'].filter(unit => unit in run.spent);
    setTexts(row, {
      '.name': truncateText(run.id),
      '.hint': joinParts(run.tenant, run.agent, run.ceiling && `limit ${run.ceiling}`,
          `last call ${formatAge(run.latest, quota)}`),
      '.cost': joinParts(...units.map(unit => formatAmount(run.spent[unit], unit))),
    });
    setBadge(row.querySelector('.badge'), joinParts(run.limitReached && 'limit reached', run.finalAnswer && 'final answer forced'),
        run.limitReached ? 'bad' : 'warn');
  });
}
