import {runAction} from './actions.js';
import {formatExactAmount} from './format.js';

const generateId = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;

/** Returns the amount to send, in the unit of the key's budget if it has none, and its spelled-out form for the user. */
export function parseAmount(input, key) {
  const text = input.trim();
  const amount = /^[-+]?[\d.,]+(e[-+]?\d+)?$/i.test(text) && key.balances.length ? `${text} ${key.balances[0].unit}` : text;
  const [, number, unit] = amount.match(/^([-+]?[\d.]+(?:e[-+]?\d+)?)\s+(\S+)$/i) ?? [];
  return {amount, label: Number.isFinite(Number(number)) ? formatExactAmount(Number(number), unit) : amount};
}

/** Calls submit with the fields and an id. A generated id is kept until the form is reset, so a retry is idempotent. */
export function bindAmountForm(form, submit) {
  let generatedId = null;
  form.onreset = () => generatedId = null;
  form.onsubmit = event => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form));
    runAction(() => submit(fields, fields.reference.trim() || (generatedId ??= generateId())), form);
  };
}
