import {renderRows, setBadge, setTexts} from './dom.js';
import {formatDateTime, formatDuration, formatEnumName, joinParts, truncateText} from './format.js';

const OUTCOME_BADGES = {ADMITTED: ['admitted', 'good'], REFUSED: ['refused', 'bad'], WITHDRAWN: ['cancelled', 'warn']};

export function showDecisions(list, decisions) {
  renderRows(list, 'entry-row', [...decisions.entries()], ([index]) => String(index), (row, [, decision]) => {
    setTexts(row, {
      '.name': `${formatEnumName(decision.reason)}: ${decision.limit ? `${decision.limit} on ` : ''}quota ${decision.blockingQuota}`,
      '.hint': joinParts(formatDateTime(decision.time), decision.run && `run ${truncateText(decision.run)}`,
          decision.traceId && `trace ${decision.traceId}`),
      '.cost': decision.waitMillis ? `waited ${formatDuration(decision.waitMillis)}` : '',
    });
    setBadge(row.querySelector('.badge'), ...OUTCOME_BADGES[decision.outcome]);
  });
}
