// Prints prices.tsv, the table that BuiltInPrices reads. Run by scripts/prices.
import { waitForUpdate } from '@pydantic/genai-prices';

const [version, date] = process.argv.slice(2);

// A model at an unknown host has the price of the first of these vendors that lists it.
const VENDORS = ['openai', 'anthropic', 'aws', 'google', 'mistral', 'deepseek', 'x-ai', 'cohere', 'moonshotai', 'minimax', 'zai',
  'voyageai', 'perplexity', 'meta'];
// The package tells this price list from OpenAI's by the provider's id, and we by the path.
const URL_PATTERNS = { 'openai-decisions': '.*/decisions$' };
// These providers charge no peak price on weekends, which the package's constraints cannot express.
const WEEKDAY_PEAK_PROVIDERS = ['deepseek'];
// By the package's field: the BillableItem, and the divisor that converts the unit.
const ITEMS = {
  input_mtok: ['input'],
  output_mtok: ['output'],
  cache_read_mtok: ['cached-input'],
  cache_write_mtok: ['cache-write'],
  cache_write_1h_mtok: ['cache-write-1h'],
  input_audio_mtok: ['audio-input'],
  cache_audio_read_mtok: ['cached-audio-input'],
  output_audio_mtok: ['audio-output'],
  input_image_mtok: ['image-input'],
  cache_image_read_mtok: ['cached-image-input'],
  output_image_mtok: ['image-output'],
  input_video_mtok: ['video-input'],
  output_video_mtok: ['video-output'],
  input_mchars: ['characters'],
  input_audio_hours: ['audio-minute', 60],
  web_searches_kcount: ['web-search'],
  storage_searches_kcount: ['file-search'],
  requests_kcount: ['request'],
};
// A model with none of these is billed by something that we do not count. It is left out, so that it is never free.
const PRIMARY_FIELDS = ['input_mtok', 'input_mchars', 'input_audio_hours'];

// Converts a match rule to a regular expression that is tried at the start of a lower-case name.
function toPattern(rule) {
  const [[kind, value]] = Object.entries(rule);
  const escape = () => value.toLowerCase().replace(/[.*+?^${}()|[\]\\]/g, '\\$&');
  switch (kind) {
    case 'equals': return `${escape()}$`;
    case 'starts_with': return escape();
    case 'contains': return `.*${escape()}`;
    case 'ends_with': return `.*${escape()}$`;
    case 'regex': return `.*?(?:${value})`;
    case 'or': return value.map(toPattern).join('|');
    case 'and': return value.map((each) => `(?=${toPattern(each)})`).join('');
    default: throw new Error(`Unknown match rule '${kind}'`);
  }
}

const matchesName = (model, name) => new RegExp(`^(?:${toPattern(model.match)})`).test(name.toLowerCase());

// A reseller's broad rule, such as "contains o4-mini", must not match another of the vendor's models.
function toModelPattern(model, vendorModels) {
  const original = vendorModels.find((each) => matchesName(each, model.id));
  const others = original ? vendorModels.filter((each) => each !== original && matchesName(model, each.id)) : [];
  const pattern = toPattern(model.match);
  return others.length ? `(?!${others.map((each) => toPattern(each.match)).join('|')})(?:${pattern})` : pattern;
}

const hasStarted = ({ constraint }, day) => !constraint || constraint.start_date <= day;

// Of a model's standard prices, the last entry that has started applies.
const findCurrent = (entries, day) => entries.findLast((entry) => hasStarted(entry, day));

function formatPrices(prices) {
  const fields = Object.keys(ITEMS).filter((field) => field in prices);
  const thresholds = new Set(fields.flatMap((field) => prices[field].tiers ?? []).map(({ start }) => start));
  const formatAt = (inputTokens) => fields.map((field) => {
    const [item, divisor = 1] = ITEMS[field];
    const price = prices[field].tiers?.findLast(({ start }) => start <= inputTokens)?.price ?? prices[field].base ?? prices[field];
    return `${item}=${Number((price / divisor).toPrecision(9))}`;
  });
  return [...formatAt(-1), ...[...thresholds].toSorted((a, b) => a - b).flatMap((start) => [`above=${start}`, ...formatAt(start)])].join(' ');
}

// Returns [period, tier, prices] for the table's date, for each later change, and for each time of day.
function listRows(model, hoursSuffix) {
  const standard = Array.isArray(model.prices) ? model.prices : [{ prices: model.prices }];
  const variants = Map.groupBy(model.price_variants ?? [], ({ when }) => when.service_tier ?? when.speed ?? 'default');
  variants.delete('default');
  const laterDays = [...standard, ...variants.values().flatMap((each) => each)]
    .map(({ constraint }) => constraint?.start_date).filter((day) => day > date);
  const daily = [date, ...new Set(laterDays.toSorted())].flatMap((day) => {
    const period = day === date ? '' : day;
    const base = findCurrent(standard, day)?.prices ?? {};
    const tiers = [...variants].flatMap(([tier, entries]) => {
      // Variants have the opposite precedence: for each field, the first that has started applies.
      const overrides = entries.filter((entry) => hasStarted(entry, day)).map(({ prices }) => prices).toReversed();
      return overrides.length ? [[period, tier, Object.assign({}, base, ...overrides)]] : [];
    });
    return [[period, '', base], ...tiers];
  });
  const hourly = standard.slice(standard.indexOf(findCurrent(standard, date))).filter(({ constraint }) => constraint?.start_time)
    .map(({ constraint, prices }) => [`${constraint.start_time.slice(0, 5)}/${constraint.end_time.slice(0, 5)}${hoursSuffix}`, '', prices]);
  return [...daily, ...hourly].filter(([, , prices]) => PRIMARY_FIELDS.some((field) => field in prices));
}

const providers = new Map((await waitForUpdate()).map((provider) => [provider.id, provider]));
console.log(`# Generated by scripts/prices from @pydantic/genai-prices ${version} of ${date} (MIT: META-INF/LICENSE-genai-prices).
# A provider: "vendor" or "host", its id, and the pattern of its URLs.
# A model: the pattern of its names, or "+" for another row of the same model; the day from which, or the hours (UTC) in which,
# the row applies; its tier; and prices by BillableItem. Prices after "above=N" apply to a request with more than N input tokens.
date\t${date}`);
for (const id of new Set([...Object.keys(URL_PATTERNS), ...VENDORS, ...providers.keys()])) {
  const provider = providers.get(id);
  if (!provider) continue;
  const vendorModels = (provider.fallback_model_providers ?? []).flatMap((vendor) => providers.get(vendor).models);
  console.log([VENDORS.includes(id) ? 'vendor' : 'host', id, URL_PATTERNS[id] ?? provider.api_pattern].join('\t'));
  for (const model of provider.models) {
    listRows(model, WEEKDAY_PEAK_PROVIDERS.includes(id) ? '/weekdays' : '').forEach(([period, tier, prices], index) =>
      console.log([index ? '+' : toModelPattern(model, vendorModels), period, tier, formatPrices(prices)].join('\t')));
  }
}
