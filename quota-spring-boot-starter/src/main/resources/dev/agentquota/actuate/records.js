import {renderRows, setBadge, setTexts} from './dom.js';
import {formatDateTime, formatDuration, formatEnumName, formatExactAmount, joinParts, truncateText} from './format.js';

const TOKEN_DETAIL_UNIT = /^(cached-input|input|output)-tokens$/;

const formatAmounts = entries => entries.map(([unit, amount]) => formatExactAmount(amount, unit)).join(', ');

/** Omits the breakdown of tokens and the call's own request, unless the record has no other amount. */
export function formatRecordAmounts({amounts}) {
  const entries = Object.entries(amounts);
  const costs = entries.filter(([unit, amount]) => unit !== 'requests' && !TOKEN_DETAIL_UNIT.test(unit)
      && (unit !== 'tokens' || Number(amount) !== 0));
  return formatAmounts(costs.length ? costs : entries);
}

const formatTokenDetails = ({amounts}) =>
    formatAmounts(Object.entries(amounts).filter(([unit, amount]) => TOKEN_DETAIL_UNIT.test(unit) && Number(amount) !== 0));

export function showRecords(list, records) {
  renderRows(list, 'entry-row', records, record => `${record.kind} ${record.id}`, (row, record) => {
    const paidByCredit = formatAmounts(Object.entries(record.creditAmounts));
    setTexts(row, {
      '.name': truncateText(joinParts(record.kind !== 'CALL' && formatEnumName(record.kind), record.tool ?? record.model) || 'call'),
      '.hint': joinParts(formatDateTime(record.time),
          ['CREDIT', 'CORRECTION'].includes(record.kind) && `id ${record.id}`,
          formatTokenDetails(record),
          record.waitMillis && `waited ${formatDuration(record.waitMillis)}`,
          record.kind !== 'CREDIT' && paidByCredit && `${paidByCredit} from credit`,
          ...['user', 'agent', 'run'].map(field => record[field] && `${field} ${truncateText(record[field])}`),
          record.traceId && `trace ${record.traceId}`, record.reservationId && `reservation ${record.reservationId}`),
      '.cost': formatRecordAmounts(record),
    });
    setBadge(row.querySelector('.badge'), record.estimated ? 'estimated' : '', 'warn');
  });
}
