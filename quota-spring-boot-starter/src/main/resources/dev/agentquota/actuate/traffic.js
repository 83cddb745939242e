import {drawSeries} from './charts.js';
import {getElement, setTexts} from './dom.js';
import {formatCompact, formatEnumName, formatPercent, formatRate, sumValues} from './format.js';
import {getSeriesId} from './history.js';
import {state} from './state.js';

const COLOR_COUNT = 9;
const PRIORITY_COLORS = {CRITICAL: 4, HIGH: 2, NORMAL: 0, LOW: 1, BACKGROUND: 5};
const REASON_COLORS = {
  LIMIT: 4, TIMEOUT: 2, QUEUE_FULL: 3, TOO_LARGE: 6, PAUSED: 5, SHED: 1, TOO_MANY_KEYS: 7, STORE_UNAVAILABLE: 8,
  SHUTDOWN: 0, RUN_LIMIT: 6,
};

function showCharts(quota, samples) {
  const times = samples.map(sample => sample.time);
  const getValues = (kind, name) => samples.map(sample => sample[kind][name] ?? 0);
  const getNonZeroSeries = (kind, colors, suffix = '') => Object.entries(colors)
      .map(([name, color]) => ({label: formatEnumName(name) + suffix, color, values: getValues(kind, name)}))
      .filter(series => series.values.some(value => value > 0));
  const limits = quota.total.map((limitUsage, i) => ({label: limitUsage.limit, color: i % COLOR_COUNT,
      values: getValues('utilization', getSeriesId(limitUsage))}));
  const refusals = [...getNonZeroSeries('refused', REASON_COLORS), ...getNonZeroSeries('shadowed', REASON_COLORS, ' (shadow)')];
  drawSeries(getElement('use-chart'), times, limits,
      {format: formatPercent, axisMax: 1, emptyText: 'This quota has no total limit.'});
  drawSeries(getElement('waiting-chart'), times, getNonZeroSeries('waiting', PRIORITY_COLORS),
      {format: formatCompact, stacked: true, emptyText: 'No calls are waiting.'});
  drawSeries(getElement('refusal-chart'), times, refusals, {format: formatRate, stacked: true, emptyText: 'No calls are refused.'});
}

export function showTraffic(quota) {
  const samples = state.history.get(quota.name);
  const formatRecentRate = getRate => {
    const rates = samples.slice(1).slice(-3).map(getRate);
    return rates.length ? formatRate(sumValues(rates) / rates.length) : '–';
  };
  setTexts(document, {
    '#admitted': formatRecentRate(sample => sample.admitted),
    '#refused': formatRecentRate(sample => sumValues(sample.refused)),
    '#waiting': formatCompact(sumValues(quota.waiting)),
    '#in-flight': formatCompact(quota.inFlight),
  });
  showCharts(quota, samples);
}
