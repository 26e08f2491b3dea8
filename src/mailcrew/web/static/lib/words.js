// Numbers and times as people read them.

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const SPANS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

export const compact = (number) => short.format(number);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const tokens = (usage) => usage.inputTokens + usage.outputTokens;
export const dollars = (usd) => (usd && usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`);
export const clock = (moment) => new Date(moment).toLocaleTimeString([], { hourCycle: "h23" });
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** An unknown price never shows as zero. */
export function cost(usage) {
  if (!usage.unpriced) return dollars(usage.usd);
  return usage.usd ? `≥ ${dollars(usage.usd)}` : `${compact(tokens(usage))} tokens`;
}

export function total(usages) {
  const sum = { requests: 0, inputTokens: 0, cachedTokens: 0, outputTokens: 0, usd: 0, unpriced: 0 };
  for (const usage of usages) for (const key in sum) sum[key] += usage[key];
  return sum;
}

export function duration(ms) {
  const [size, unit] = SPANS.find(([seconds]) => ms >= seconds * 1000) ?? [0.001, "ms"];
  return `${Math.floor(ms / (size * 1000))} ${unit}`;
}

export function relative(moment) {
  const ms = Date.now() - new Date(moment);
  if (ms < -5000) return `in ${duration(-ms)}`;
  return ms < 60000 ? "just now" : `${duration(ms)} ago`;
}
