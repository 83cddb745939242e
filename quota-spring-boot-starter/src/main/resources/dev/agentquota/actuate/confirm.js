import {getElement, setTexts} from './dom.js';

/** Asks the user, and rejects with an AbortError unless the answer is Confirm. */
export function requireConfirmation(question, detail) {
  const dialog = getElement('confirm-dialog');
  setTexts(dialog, {'#confirm-question': question, '#confirm-detail': detail});
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve, reject) => dialog.onclose = () =>
      dialog.returnValue === 'confirmed' ? resolve() : reject(new DOMException('Cancelled', 'AbortError')));
}
