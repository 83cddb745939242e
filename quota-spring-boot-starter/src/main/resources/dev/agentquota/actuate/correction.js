import {bindAmountForm, parseAmount} from './amount-form.js';
import {buildQuotaPath, sendWrite} from './api.js';
import {requireConfirmation} from './confirm.js';
import {getElement} from './dom.js';
import {truncateText} from './format.js';
import {state} from './state.js';

async function submitCorrection(fields, id) {
  const {key, quota} = state;
  const {amount, label} = parseAmount(fields.amount, key);
  await requireConfirmation(`Correct the spend of ${truncateText(key.key)} by ${label}?`,
      `This ${amount.startsWith('-') ? 'lowers' : 'raises'} its spend in the current period and in today’s totals.`);
  const {applied} = await sendWrite('POST', buildQuotaPath(quota.name, '/corrections'), {key: key.key, amount, id});
  return applied ? `The spend has been corrected by ${amount}.` : `${id} was already applied. Nothing changed.`;
}

export const bindCorrectionForm = () => bindAmountForm(getElement('correction'), submitCorrection);
