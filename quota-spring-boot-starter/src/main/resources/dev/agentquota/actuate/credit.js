import {formatUnseenWarning, normalizeKeyInput} from './actions.js';
import {bindAmountForm, parseAmount} from './amount-form.js';
import {buildQuotaPath, fetchKey, fetchRecords, sendWrite} from './api.js';
import {requireConfirmation} from './confirm.js';
import {getElement} from './dom.js';
import {formatAge, truncateText} from './format.js';
import {formatRecordAmounts} from './records.js';
import {state} from './state.js';

async function submitCredit(fields, id) {
  const {name} = state.quota;
  const key = await fetchKey(normalizeKeyInput(fields.key) || fields.key);
  const [lastCredit] = await fetchRecords({key: key.key, kind: 'credit', limit: 1});
  const {amount, label} = parseAmount(fields.amount, key);
  await requireConfirmation(`Credit ${label} to ${truncateText(key.key)}?`, [
    formatUnseenWarning(key),
    lastCredit ? `Its last credit was ${formatRecordAmounts(lastCredit)}, ${formatAge(lastCredit.time, state.quota)}.`
        : 'It has had no credit before.',
    fields.reference.trim() ? '' : 'Without a payment id, a duplicate cannot be detected.',
  ].join(' '));
  const {applied} = await sendWrite('POST', buildQuotaPath(name, '/credits'), {key: key.key, amount, id});
  return applied ? `${truncateText(key.key)} has been credited ${amount}.` : `${id} was already applied. Nothing was added.`;
}

export const bindCreditForm = () => bindAmountForm(getElement('credit'), submitCredit);
