import {fetchKey} from './api.js';
import {getElement, renderRows, setBar, setMessage, setTexts, setTruncatedText, showNotification} from './dom.js';
import {formatCompact, formatNumber} from './format.js';
import {openKeyDialog} from './key-dialog.js';

function showRanking(id, {count, largest}, {unit, total}) {
  getElement(id).parentElement.hidden = count === 0;
  renderRows(getElement(id), 'share-row', largest, share => share.name, (row, share) => {
    const remainingAmounts = share.balances.filter(balance => balance.unit === unit).map(balance => balance.remaining);
    setTruncatedText(row.querySelector('.name'), share.name || `(no ${id.replace('by-', '')})`);
    setTexts(row, {
      '.hint': remainingAmounts.length ? `${formatNumber(Math.min(...remainingAmounts), unit)} left now` : '',
      '.cost': formatNumber(share.amount, unit),
    });
    setBar(row.querySelector('.bar'), total ? share.amount / total : 0, {highlight: false});
    if (id === 'by-key' && share.name) {
      row.querySelector('.name').href = '#';
      row.querySelector('.name').onclick = event => {
        event.preventDefault();
        fetchKey(share.name).then(openKeyDialog, error => showNotification(error.message, true));
      };
    }
  });
  setMessage(getElement(id).nextElementSibling,
      count > largest.length ? `and ${formatCompact(count - largest.length)} more, in the CSV` : '');
}

export function showRankings(summary) {
  ['key', 'agent', 'model', 'tool'].forEach(dimension => showRanking(`by-${dimension}`, summary[`${dimension}s`], summary));
}
