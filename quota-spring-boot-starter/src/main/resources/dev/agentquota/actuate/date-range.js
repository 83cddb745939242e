import {getElement, renderRows, setText} from './dom.js';

export const DAY_MS = 86_400_000;
const CUSTOM = 'custom';

export const toIsoDate = ms => new Date(ms).toISOString().slice(0, 10);

/** The dates are days in the quotas' time zone, so they are formatted without conversion. */
const DATE_FORMAT = new Intl.DateTimeFormat('en-GB', {dateStyle: 'medium', timeZone: 'UTC'});
const MONTH_FORMAT = new Intl.DateTimeFormat('en-GB', {month: 'long', year: 'numeric', timeZone: 'UTC'});

export const formatDateRange = ({from, to}) => DATE_FORMAT.formatRange(new Date(from), new Date(to));

/** The ids are relative to today, so the selection follows a change of date. */
function listPeriods(today) {
  const date = new Date(today);
  const months = Array.from({length: 12}, (unused, monthsAgo) => {
    const month = date.getUTCMonth() - monthsAgo;
    const startMs = Date.UTC(date.getUTCFullYear(), month);
    return {id: `month-${monthsAgo}`, label: MONTH_FORMAT.format(startMs), from: toIsoDate(startMs),
        to: toIsoDate(Date.UTC(date.getUTCFullYear(), month + 1, 0))};
  });
  return [...months, {id: 'today', label: 'Today', from: today, to: today}, {id: CUSTOM, label: 'Custom range'}];
}

/** Updates the period controls for today's date, and returns the selected {from, to}. */
export function resolveDateRange(today) {
  const periods = listPeriods(today);
  renderRows(getElement('month'), 'path-option', periods, period => period.id, (option, period) => {
    option.value = period.id;
    setText(option, period.label);
  });
  const period = periods.find(({id}) => id === getElement('month').value);
  for (const bound of ['from', 'to']) {
    // Assigning to a focused input would discard a date that is half typed.
    if (period[bound] && getElement(bound).value !== period[bound] && document.activeElement !== getElement(bound)) {
      getElement(bound).value = period[bound];
    }
  }
  return {from: getElement('from').value, to: getElement('to').value};
}

export function bindDateInputs() {
  getElement('from').oninput = getElement('to').oninput = () => getElement('month').value = CUSTOM;
}
