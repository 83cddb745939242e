import {buildQuotaPath, fetchKey, sendWrite} from './api.js';
import {setMessage, showNotification} from './dom.js';
import {truncateText} from './format.js';
import {state} from './state.js';

const ROW_COOLDOWN_MS = 700;

export const writeEvents = new EventTarget();

export async function setOverride(setting, value, ttl) {
  const {changes: [change]} = await sendWrite('POST', buildQuotaPath(state.quota.name), {setting, value, ttl});
  return `${truncateText(change.setting)} is now ${change.after}.`;
}

export async function removeOverride(setting) {
  const {changes: [change]} = await sendWrite('DELETE', buildQuotaPath(state.quota.name, '', {setting}));
  return change ? `${change.setting} is back to ${change.after ?? 'its default'}.` : `${setting} had no override.`;
}

export async function resetQuotaState(resource, query, successMessage) {
  await sendWrite('DELETE', buildQuotaPath(state.quota.name, `/${resource}`, query));
  return successMessage;
}

export const getModePath = key => `keys[${key}].mode`;

/** Removes the override that pauses a key. If its configuration still pauses it, overrides the mode with enforce. */
export async function resumeKey(key) {
  const {mode, changes} = await sendWrite('DELETE', buildQuotaPath(state.quota.name, '', {setting: getModePath(key)}));
  if (mode === 'paused') {
    throw new Error(`${changes.length ? `${key} has no pause of its own now, but the` : 'The'} whole quota is paused. `
        + 'Set its mode to enforce, or undo that override.');
  }
  return (await fetchKey(key)).mode === 'paused' ? setOverride(getModePath(key), 'enforce') : `${key} is no longer paused.`;
}

/** Trims a key entered by the user, unless a known key matches the untrimmed text. */
export const normalizeKeyInput = text => state.quota.keys.some(key => key.key === text) ? text : text.trim();

export function formatUnseenWarning(key) {
  const similarKey = state.quota.keys.find(other => other.key !== key.key && other.key.toLowerCase() === key.key.toLowerCase());
  return key.seen ? '' : `This key has not been seen recently.${similarKey ? ` Did you mean ${similarKey.key}?` : ''}`;
}

export function clearForm(form) {
  form.reset();
  form.dataset.generation = Number(form.dataset.generation ?? 0) + 1;
  setMessage(form.querySelector('.error'), '');
}

/** Removes the quota's name from a server error, and replaces parameter names with the form's labels. */
const toFormMessage = message => message
    .replace(/^Quota '.*?'(, setting '.*?')?: (.)/, (match, setting, firstCharacter) => firstCharacter.toUpperCase())
    .replace(/^Cannot read 'ttl'/, 'For how long')
    .replace(/^'ttl' is zero\. Leave it out/, 'For how long is zero. Leave it empty');

/** Runs a write and reports the result. An error is shown in its form, unless the form has been cleared since. */
export async function runAction(action, form) {
  if (form?.ariaBusy === 'true') {
    return;
  }
  const generation = form?.dataset.generation;
  const isSameGeneration = () => form && form.dataset.generation === generation;
  form?.setAttribute('aria-busy', true);
  try {
    showNotification(await action());
    if (isSameGeneration()) {
      clearForm(form);
    }
  } catch (error) {
    if (error.name !== 'AbortError') {
      const message = toFormMessage(error.message);
      isSameGeneration() ? setMessage(form.querySelector('.error'), message) : showNotification(message, true);
    }
  }
  form?.removeAttribute('aria-busy');
  writeEvents.dispatchEvent(new Event('write'));
}

/** Runs a row's action, then disables the list for ROW_COOLDOWN_MS so that a double click cannot hit the next row. */
export async function runRowAction(list, action) {
  if (list.ariaBusy !== 'true') {
    list.setAttribute('aria-busy', true);
    await runAction(action);
    setTimeout(() => list.removeAttribute('aria-busy'), ROW_COOLDOWN_MS);
  }
}
