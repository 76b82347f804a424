// A table that sorts, filters and draws one page at a time, however many rows it has.

import { el, replace } from "../dom.js";
import { count } from "../format.js";

const pageRows = 50;
/** A shorter table has no filter. */
const filterFrom = 12;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row) => Child} cell
 * @property {(row: Row) => number | string} [sort] Numbers sort largest first.
 * @property {"number" | "wide" | "minor"} [kind] A minor column is left out on a narrow screen.
 */

/**
 * Returns a function that takes rows and returns the table. Its order, filter and page outlast them.
 * @template Row
 * @param {{title: string, empty: string, columns: Column<Row>[], text?: (row: Row) => string, sortBy?: string, note?: Child}} options
 * @returns {(rows: Row[]) => HTMLElement}
 */
export function table({ title, empty, columns, text, sortBy, note }) {
  /** @type {Row[]} */
  let all = [];
  let [sorted, reversed, first] = [columns.find((column) => column.name === sortBy), false, 0];
  const filter = el("input", {
    type: "search",
    name: "filter",
    placeholder: "Filter",
    "aria-label": `Filter ${title}`,
    input: () => turnTo(0),
  });
  const grid = el("table", { "aria-label": title });
  const foot = el("div", { class: "foot" });
  const top = el("div", { class: "top" }, el("h2", {}, title), note, filter);
  const element = el("section", { class: "card listing" }, top, el("div", { class: "scroll" }, grid), foot);

  /** @param {number} row */
  function turnTo(row) {
    first = Math.max(row, 0);
    draw();
  }

  /** @param {Column<Row>} column */
  function heading(column) {
    const click = () => {
      [sorted, reversed] = [column, column === sorted && !reversed];
      turnTo(0);
    };
    const numeric = all[0] !== undefined && typeof column.sort?.(all[0]) === "number";
    const order = column === sorted && (numeric === reversed ? "ascending" : "descending");
    return el(
      "th",
      { scope: "col", class: column.kind, "aria-sort": order },
      column.sort ? el("button", { click }, column.name) : column.name,
    );
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const rows = ordered(
      all.filter((row) => !text || text(row).toLowerCase().includes(wanted)),
      sorted,
      reversed,
    );
    first = Math.min(first, Math.max(0, Math.ceil(rows.length / pageRows) - 1) * pageRows);
    const shown = rows.slice(first, first + pageRows);
    const lines = shown.map((row) =>
      el("tr", {}, ...columns.map((column) => el("td", { class: column.kind, "data-label": column.name }, column.cell(row)))),
    );
    replace(grid, shown.length > 0 && el("thead", {}, el("tr", {}, ...columns.map(heading))), el("tbody", {}, ...lines));
    filter.hidden = !text || (all.length < filterFrom && !wanted);
    replace(foot, shown.length === 0 && (wanted ? "Nothing matches." : empty), ...pager(first, rows.length, turnTo));
  }

  return (rows) => {
    all = rows;
    draw();
    return element;
  };
}

/** @template Row @param {Row[]} rows @param {Column<Row> | undefined} column @param {boolean} reversed */
function ordered(rows, column, reversed) {
  const key = column?.sort;
  if (key) {
    rows.sort((a, b) => {
      const [x, y] = [key(a), key(b)];
      return typeof x === "number" ? Number(y) - x : x.localeCompare(String(y));
    });
  }
  return reversed ? rows.reverse() : rows;
}

/** @param {number} first @param {number} total @param {(row: number) => void} turnTo */
function pager(first, total, turnTo) {
  if (total <= pageRows) {
    return [];
  }
  const last = Math.min(first + pageRows, total);
  return [
    el("span", {}, `${count(first + 1)}–${count(last)} of ${count(total)}`),
    step("Previous", first > 0, () => turnTo(first - pageRows)),
    step("Next", last < total, () => turnTo(last)),
  ];
}

/** A button that keeps the focus when there is nowhere left to go. @param {string} name @param {boolean} open @param {() => void} go */
export const step = (name, open, go) => el("button", { "aria-disabled": String(!open), click: () => open && go() }, name);
