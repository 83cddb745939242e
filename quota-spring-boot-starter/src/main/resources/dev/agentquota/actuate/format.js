const MAX_DECIMAL_COUNT = 9;

export const formatCompact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3}).format;
export const formatRate = rate => formatCompact(Math.round(rate * 10) / 10);
export const formatPercent = fraction => `${Math.round(fraction * 100)}%`;
export const formatEnumName = constant => constant.toLowerCase().replaceAll('_', ' ');
export const sumValues = counts => Object.values(counts).reduce((total, count) => total + count, 0);
export const getUtilization = limitUsage => limitUsage.capacity > 0 ? limitUsage.used / limitUsage.capacity : 1;
export const findMostUtilized = limitUsages => limitUsages.filter(limitUsage => !limitUsage.loan)
    .sort((a, b) => getUtilization(b) - getUtilization(a))[0];
export const joinParts = (...parts) => parts.filter(Boolean).join(' · ');

export const truncateText = text => text.length > 80 ? `${text.slice(0, 80)}…` : text;
export const MODE_BADGE_CLASSES = {enforce: 'good', shadow: 'warn', paused: 'bad'};

/** Formats a number with two decimals, or three significant digits if that is more precise. Only usd has trailing zeros. */
export function formatNumber(value, unit) {
  if (unit !== 'usd' && Math.abs(value) >= 100_000) {
    return formatCompact(value);
  }
  const decimalCount = Math.min(MAX_DECIMAL_COUNT, Math.max(2, 2 - Math.floor(Math.log10(Math.abs(value)))));
  return formatDecimal(value, unit, decimalCount);
}

const formatDecimal = (value, unit, maximumFractionDigits) =>
    value.toLocaleString('en', {minimumFractionDigits: unit === 'usd' ? 2 : 0, maximumFractionDigits});

export const formatExactAmount = (value, unit) => `${formatDecimal(value, unit, MAX_DECIMAL_COUNT)} ${unit}`;

export const formatAmount = (value, unit) => `${formatNumber(value, unit)} ${value === 1 && unit === 'requests' ? 'request' : unit}`;

export function formatDuration(ms) {
  const [size, name] = [[86_400_000, 'days'], [3_600_000, 'h'], [60_000, 'min'], [1000, 's']]
      .find(([unitMs]) => ms >= (unitMs > 1000 ? 2 * unitMs : unitMs)) ?? [1, 'ms'];
  return `${Math.round(Math.max(0, ms) / size)} ${name}`;
}

export const formatDateTime = instant => new Date(instant).toLocaleString('en-GB',
    {day: 'numeric', month: 'short', hour: '2-digit', minute: '2-digit', second: '2-digit', timeZoneName: 'short'});

/** Formats the age of instant by the application's clock, which may differ from the browser's. */
export function formatAge(instant, quota) {
  const ms = Date.parse(quota.time) - Date.parse(instant);
  return ms < 2000 ? 'just now' : `${formatDuration(ms)} ago`;
}
