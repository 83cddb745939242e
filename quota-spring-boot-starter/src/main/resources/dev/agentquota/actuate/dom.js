import {formatPercent} from './format.js';

// Names, keys and values are untrusted input. They are inserted only through textContent and setAttribute.

export const getElement = id => document.getElementById(id);

/** Skips unchanged text, so that a selection is preserved and screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== String(text)) {
    element.textContent = text;
  }
}

export function setTexts(row, texts) {
  Object.entries(texts).forEach(([selector, text]) => setText(row.querySelector(selector), text));
}

/** Sets a text that CSS may truncate, with the whole of it as the tooltip. */
export function setTruncatedText(element, text) {
  setText(element, text);
  element.title = text;
}

export function setBadge(badge, text, className) {
  setText(badge, text);
  badge.className = `badge ${className}`;
}

export function setBar(bar, fraction, {highlight = true} = {}) {
  bar.firstElementChild.style.width = formatPercent(Math.min(1, Math.max(0, fraction)));
  bar.classList.toggle('warn', highlight && fraction >= 0.8 && fraction < 0.95);
  bar.classList.toggle('bad', highlight && fraction >= 0.95);
}

export function setMessage(element, text) {
  setText(element, text);
  element.hidden = !text;
}

/**
 * Renders items as rows, reusing each item's row. The order is frozen while the list is hovered or has keyboard focus,
 * so that a row cannot move away just before a click.
 */
export function renderRows(list, templateId, items, getId, updateRow) {
  const rows = new Map([...list.children].map(row => [row.dataset.id, row]));
  const isOrderFrozen = list.matches(':hover') || list.querySelector(':focus-visible');
  items.forEach((item, index) => {
    const id = getId(item);
    const row = rows.get(id) ?? list.appendChild(getElement(templateId).content.firstElementChild.cloneNode(true));
    rows.delete(id);
    row.dataset.id = id;
    updateRow(row, item);
    if (!isOrderFrozen && list.children[index] !== row) {
      list.insertBefore(row, list.children[index]);
    }
  });
  rows.forEach(row => row.remove());
}

let noticeTimer;

export function showNotification(text, failed = false) {
  setText(getElement('notice'), text);
  getElement('notice').classList.toggle('failed', failed);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setText(getElement('notice'), ''), 8000);
}
