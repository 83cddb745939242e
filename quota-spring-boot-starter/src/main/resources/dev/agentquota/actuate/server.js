import {getElement, renderRows, setBar, setTexts} from './dom.js';
import {formatCompact, formatDuration} from './format.js';

function describeServer({total, queueDelay, kvCache}) {
  const limit = total.find(limitUsage => limitUsage.layer === 'auto');
  return [
    limit && {
      name: 'Adaptive limit',
      hint: limit.unit === 'slots' ? 'running calls' : 'input tokens of running calls',
      value: `${formatCompact(limit.used)} of ${formatCompact(limit.amount)}`,
      fraction: limit.used / limit.amount,
    },
    queueDelay && {
      name: 'Queue delay',
      hint: `in the server’s own queue, with a target of ${formatDuration(queueDelay.targetMillis)}`,
      value: formatDuration(queueDelay.currentMillis),
      fraction: queueDelay.currentMillis / queueDelay.targetMillis,
    },
    kvCache && {
      name: 'KV cache',
      hint: `tokens of ${kvCache.activeRuns} active ${kvCache.activeRuns === 1 ? 'run' : 'runs'} on this node`,
      value: `${formatCompact(kvCache.usedTokens)} of ${formatCompact(kvCache.capacityTokens)}`,
      fraction: kvCache.usedTokens / Math.max(1, kvCache.capacityTokens),
    },
  ].filter(Boolean);
}

/** Shows the state of `concurrency: auto` and `kv-cache`. */
export function showServer(quota) {
  const figures = describeServer(quota);
  getElement('server-card').hidden = figures.length === 0;
  renderRows(getElement('server'), 'limit-row', figures, figure => figure.name, (row, figure) => {
    setTexts(row, {'.limit': figure.name, '.hint': figure.hint, '.left': figure.value});
    setBar(row.querySelector('.bar'), figure.fraction, {highlight: false});
  });
}
