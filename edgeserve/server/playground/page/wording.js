// Numbers and the server's terms, in words.

export const SOURCES = {
  grammar: "grammar",
  lookup: "lookup",
  model: "draft model",
  alone: "model alone",
  budget: "reasoning budget",
};

export const OUTCOMES = {
  stop: "Answered",
  tool_calls: "Made a call",
  length: "Cut at the token limit",
  cancelled: "Stopped",
  failed: "Failed",
};

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const bytes = (size) =>
  size >= 2 ** 30 ? `${number(size / 2 ** 30, 1)} GiB` : `${number(size / 2 ** 20, 1)} MiB`;

const count = (value, one, many) => `${number(value)} ${value === 1 ? one : many}`;

export const written = ({ predicted_n, passes, predicted_per_second }) =>
  `${count(predicted_n, "token", "tokens")} in ${count(passes, "pass", "passes")}, ` +
  `${number(predicted_per_second, 1)} tokens a second`;

export const read = ({ prompt_n, cache_n, prompt_ms }) =>
  `${count(prompt_n + cache_n, "token", "tokens")}, ${number(cache_n)} cached, ` +
  `in ${number(prompt_ms / 1000, 1)} s`;

export function acceptance({ draft_n, draft_n_accepted, drafters }) {
  if (!draft_n) return "nothing was drafted";
  const each = Object.entries(drafters).map(
    ([name, { kept, drafted }]) => `${SOURCES[name]} ${kept}/${drafted}`,
  );
  return `${number((100 * draft_n_accepted) / draft_n)}% (${each.join(", ")})`;
}
