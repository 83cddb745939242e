import {HISTORY_WINDOW_MS} from './charts.js';
import {getUtilization} from './format.js';
import {POLL_INTERVAL_MS, state} from './state.js';

export function recordSample(quota, time) {
  const samples = state.history.get(quota.name) ?? [];
  const previous = samples.at(-1);
  if (previous && time - previous.time < POLL_INTERVAL_MS / 2) {
    return; // the interval is too short to compute a rate
  }
  const computeRate = (count, previousCount = 0) => previous
      ? Math.max(0, count - previousCount) * 1000 / (time - previous.time) : 0;
  const computeRates = kind => Object.fromEntries(
      Object.entries(quota.counts[kind]).map(([reason, count]) => [reason, computeRate(count, previous?.counts[kind][reason])]));
  samples.push({
    time,
    counts: quota.counts,
    utilization: Object.fromEntries(quota.total.map(limitUsage => [getSeriesId(limitUsage), getUtilization(limitUsage)])),
    waiting: quota.waiting,
    spent: new Map(quota.balances.map(balance => [balance.budget, balance.spent])),
    alternatives: new Map(quota.alternatives.map(alternative => [getAlternativeId(alternative), alternative])),
    admitted: computeRate(quota.counts.admitted, previous?.counts.admitted),
    refused: computeRates('refused'),
    shadowed: computeRates('shadowed'),
  });
  if (previous && samples.length === 2) {
    Object.assign(previous, {refused: samples[1].refused, shadowed: samples[1].shadowed}); // the first sample has no rates
  }
  state.history.set(quota.name, samples.filter(sample => time - sample.time <= HISTORY_WINDOW_MS));
}

/** Identifies a limit without its amount or burst, so that its series continues after a reconfiguration. */
export const getSeriesId = limitUsage => `${limitUsage.unit} ${limitUsage.limit.replace(/^[^/]*| burst \S+/g, '')}`;

export const getAlternativeId = alternative => JSON.stringify([alternative.quotas, alternative.model]);
