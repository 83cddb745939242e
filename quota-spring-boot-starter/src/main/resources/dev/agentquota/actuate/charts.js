export const HISTORY_WINDOW_MS = 120_000;
const MIN_WINDOW_MS = 30_000;
const MARGIN = {left: 38, right: 4, top: 8, bottom: 20};

function appendElement(parent, tag, attributes = {}, text = '') {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return element;
}

/** Rounds value up to one of 2, 4, 6, 8, 10, 20, 40..., so that the middle tick is an integer too. */
function roundUpAxisMax(value) {
  const scale = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return scale * [2, 4, 6, 8, 10].find(step => step * scale >= value);
}

function drawAxes(svg, {x, y, axisMax, windowMs, now, format}) {
  for (const value of [0, axisMax / 2, axisMax]) {
    appendElement(svg, 'line', {x1: x(now - windowMs), x2: x(now), y1: y(value), y2: y(value)});
    appendElement(svg, 'text', {x: MARGIN.left - 6, y: y(value) + 3.5, 'text-anchor': 'end'}, format(value));
  }
  appendElement(svg, 'text', {x: x(now - windowMs), y: y(0) + 16}, `${windowMs / 1000} s ago`);
  appendElement(svg, 'text', {x: x(now), y: y(0) + 16, 'text-anchor': 'end'}, 'now');
}

/**
 * Replaces the container's content with a time-series chart and its legend.
 *
 * @param times the timestamp of each sample, oldest first
 * @param series each {label, color, values}, with one value per timestamp
 * @param options format for values; stacked; a fixed axisMax; emptyText for a chart with no series
 */
export function drawSeries(container, times, series, {format, stacked = false, axisMax, emptyText}) {
  const svg = document.createElementNS('http://www.w3.org/2000/svg', 'svg');
  svg.setAttribute('class', stacked ? 'chart stacked' : 'chart');
  svg.setAttribute('aria-hidden', 'true'); // the legend provides the values as text
  container.replaceChildren(svg);
  const {width, height} = svg.getBoundingClientRect();

  let baseline = times.map(() => 0);
  const layers = series.map(({color, values}) => {
    const layer = {color, baseline, upperBound: values.map((value, i) => Math.min(baseline[i] + value, axisMax ?? Infinity))};
    baseline = stacked ? layer.upperBound : baseline;
    return layer;
  });
  axisMax ??= roundUpAxisMax(Math.max(0, ...layers.flatMap(layer => layer.upperBound)));
  const now = times.at(-1);
  const windowMs = Math.max(1, Math.ceil((now - times[0]) / MIN_WINDOW_MS)) * MIN_WINDOW_MS;
  const x = time => width - MARGIN.right - (now - time) / windowMs * (width - MARGIN.left - MARGIN.right);
  const y = value => height - MARGIN.bottom - value / axisMax * (height - MARGIN.top - MARGIN.bottom);
  const toPoints = values => values.map((value, i) => `${x(times[i])},${y(value)}`);

  drawAxes(svg, {x, y, axisMax, windowMs, now, format});
  for (const layer of layers.reverse()) {
    const group = appendElement(svg, 'g');
    group.style.color = `var(--series-${layer.color})`;
    appendElement(group, 'polygon',
        {class: 'area', points: [...toPoints(layer.upperBound), ...toPoints(layer.baseline).reverse()].join(' ')});
    appendElement(group, 'polyline', {class: 'curve', points: toPoints(layer.upperBound).join(' ')});
  }

  const legend = appendElement(container, 'ul', {class: 'legend'});
  for (const {label, color, values} of series) {
    const item = appendElement(legend, 'li');
    appendElement(item, 'i').style.color = `var(--series-${color})`;
    item.append(label);
    appendElement(item, 'b', {}, ` ${format(values.at(-1))}`);
  }
  if (series.length === 0) {
    appendElement(legend, 'li', {}, emptyText);
  }
}

/** Replaces the content of the container's SVG with a bar for each {label, value}. */
export function drawBars(container, bars, {format, formatTitle}) {
  const svg = container.firstElementChild;
  svg.replaceChildren();
  const {width, height} = svg.getBoundingClientRect();
  const maxValue = Math.max(0, ...bars.map(bar => bar.value));
  const scale = maxValue > 0 && maxValue < 1 ? 10 ** Math.floor(Math.log10(maxValue)) : 1;
  const axisMax = roundUpAxisMax(maxValue / scale) * scale;
  const step = (width - MARGIN.left - MARGIN.right) / bars.length;
  const y = value => height - MARGIN.bottom - value / axisMax * (height - MARGIN.top - MARGIN.bottom);
  for (const value of [0, axisMax / 2, axisMax]) {
    appendElement(svg, 'line', {x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value)});
    appendElement(svg, 'text', {x: MARGIN.left - 6, y: y(value) + 3.5, 'text-anchor': 'end'}, format(value));
  }
  bars.forEach((bar, i) => {
    const x = MARGIN.left + i * step;
    const rect = appendElement(svg, 'rect',
        {x: x + step * 0.15, width: step * 0.7, y: y(bar.value), height: y(0) - y(bar.value)});
    appendElement(rect, 'title', {}, formatTitle(bar));
    if (i % Math.ceil(24 / step) === 0) {
      appendElement(svg, 'text', {x: x + step / 2, y: y(0) + 16, 'text-anchor': 'middle'}, bar.label);
    }
  });
}
