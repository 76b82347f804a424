// Writes figures for people. Times of day are in UTC, so that two people on a call read the same.

/** @param {number} value */
const rounded = (value) => String(value >= 100 ? Math.round(value) : Number(value.toPrecision(value >= 10 ? 3 : 2)));

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${rounded(value / 1024 ** power)}\u00a0${units[power]}`;
}

/** The API gives -1 for a number that is not known. @param {number} value */
export const count = (value) => (value < 0 ? "–" : value.toLocaleString("en-US"));

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ratio */
export const percent = (ratio) => (ratio > 0 && ratio < 0.01 ? "<1%" : `${Math.floor(ratio * 100 + 1e-9)}%`);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) {
    return `${rounded(seconds * 1000)} ms`;
  }
  if (seconds < 120) {
    return `${rounded(seconds)} s`;
  }
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** A producer may have given a record any time. @param {number} ms */
export function time(ms) {
  if (ms < 0) {
    return "–";
  }
  return new Date(ms).toJSON()?.replace("T", " ").replace("Z", "") ?? `${ms} ms`;
}

/** @param {number} ms */
export const clock = (ms) => time(ms).slice(11, 19);

/** @param {number} value @param {string} unit One of the API's: bytes, bytes/s, count or count/s. */
export function amount(value, unit) {
  return (unit.startsWith("bytes") ? bytes(value) : count(value)) + (unit.endsWith("/s") ? "/s" : "");
}

/** Begins one of the API's messages with a capital, unless its first word is a name. @param {string} text */
export const sentence = (text) => (/^[a-z]+ /.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text);
