/** @file Numbers and other values as text. */

/** Returns a whole number with commas between its thousands. */
export const withCommas = (count) => count.toLocaleString("en");

/** Returns a count with its noun, as in "1 file" and "1,200 files". */
export function counted(count, noun) {
  const ending = count === 1 ? "" : "s";
  return `${withCommas(count)} ${noun}${ending}`;
}

/** Returns a column's value as text: a list with commas, a fraction with two decimals, and nothing for null. */
export function formatValue(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value === "number" && !Number.isInteger(value)) return value.toFixed(2);
  return String(value ?? "");
}
