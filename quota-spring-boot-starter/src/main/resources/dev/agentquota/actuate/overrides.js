import {formatUnseenWarning, normalizeKeyInput, removeOverride, runAction, runRowAction, setOverride} from './actions.js';
import {fetchKey} from './api.js';
import {getElement, renderRows, setText, setTexts} from './dom.js';
import {formatDateTime, joinParts, truncateText} from './format.js';
import {state} from './state.js';

const COMMON_PATHS = ['total.rate', 'total.concurrency', 'per-key.rate', 'per-key.concurrency', 'max-wait', 'mode'];

export function showOverrides(overrides) {
  getElement('no-overrides').hidden = overrides.length > 0;
  renderRows(getElement('overrides'), 'override-row', overrides,
      override => `${override.setting} ${override.value} ${Boolean(override.expires)}`, (row, override) => {
    setTexts(row, {
      '.setting': truncateText(override.setting),
      '.value': override.value,
      '.hint': joinParts(`in place of ${override.replaces ?? 'the inherited value'}`,
          `until ${override.expires ? formatDateTime(override.expires) : 'undone'}`),
    });
    const undoButton = row.querySelector('button');
    if (undoButton) {
      undoButton.setAttribute('aria-label', `Undo ${override.setting}`);
      undoButton.onclick = () => runRowAction(getElement('overrides'), () => removeOverride(override.setting));
    }
  });
}

export function showSettings(settings) {
  renderRows(getElement('settings'), 'setting-row', Object.entries(settings), ([path]) => path,
      (row, [path, value]) => setTexts(row, {dt: path, dd: value}));
  renderRows(getElement('paths'), 'path-option', [...new Set([...COMMON_PATHS, ...Object.keys(settings)])],
      path => path, setText);
}

/** Fetches the key first, because an override of a misspelled key would succeed without any effect. */
async function submitOverride({setting, value, ttl}) {
  const [, bracketed, dotted, field] = setting.trim().match(/^keys(?:\.?\[(.+)]|\.(.+))\.([\w-]+)$/is) ?? [];
  if (!field) {
    return setOverride(setting.trim(), value, ttl);
  }
  const key = await fetchKey(normalizeKeyInput(bracketed ?? dotted));
  return `${await setOverride(`keys[${key.key}].${field}`, value, ttl)} ${formatUnseenWarning(key)}`;
}

export function bindOverrideForm() {
  const form = getElement('override-form');
  form.onsubmit = event => {
    event.preventDefault();
    runAction(() => submitOverride(Object.fromEntries(new FormData(form))), form);
  };
  form.elements.setting.onchange = ({target}) => {
    form.elements.value.placeholder = state.quota.settings[target.value] ?? '';
  };
  form.onreset = () => form.elements.value.placeholder = '40/min';
}
