/**
 * @file The controls for the grid's filters: the form that adds one, and the chips that show and remove them.
 *
 * A filter is `{column, test, value}`, as in `{column: "score", test: "at least", value: "3"}`.
 */
import { byId, drawIfChanged, setOptions } from "./dom.js";
import { app, callApi } from "./server.js";
import { withCommas } from "./text.js";

const TESTS_OF_NUMBERS = ["at least", "at most", "is", "is not", "is empty", "is not empty"];
const TESTS_OF_TEXT = ["is", "is not", "contains", "is empty", "is not empty"];

/** Whether a filter keeps only the images that have one issue, such as "blurry". */
export function selectsIssue({ column, test }) {
  return column === "issues" && test === "is";
}

/**
 * Makes the fields of the form that adds a filter. The tests and suggested values follow the column that is picked.
 * @param {(filter: object) => void} onAdd
 * @returns {Element[]}
 */
export function makeFilterForm(onAdd) {
  const columnSelect = el("select", { "aria-label": "Column" });
  const testSelect = el("select", { "aria-label": "Test" });
  const valueInput = el("input", { list: "offers", "aria-label": "Value" });
  const suggestions = el("datalist", { id: "offers" });

  async function adaptToColumn() {
    const { kind, values } = await callApi("column", { column: columnSelect.value });
    const tests = kind === "number" ? TESTS_OF_NUMBERS : TESTS_OF_TEXT;
    setOptions(testSelect, tests, tests[0]);
    fill(suggestions, values.map(([value]) => el("option", { value })));
    valueInput.hidden = false;
  }

  function submit() {
    const needsValue = !valueInput.hidden;
    if (needsValue && !valueInput.value) {
      valueInput.focus();
      return;
    }
    onAdd({ column: columnSelect.value, test: testSelect.value, value: needsValue ? valueInput.value : "" });
  }

  setOptions(columnSelect, app.state.columns, app.state.columns[0]);
  columnSelect.addEventListener("change", adaptToColumn);
  testSelect.addEventListener("change", () => {
    valueInput.hidden = testSelect.value.endsWith("empty");
  });
  valueInput.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") submit();
  });
  adaptToColumn();
  return [columnSelect, testSelect, valueInput, suggestions, button("Add", null, submit, { class: "main" })];
}

/**
 * Draws a chip for each filter in force, which a click removes, and one for each image issue that could be filtered by.
 * @param {object} query The grid's search and filters.
 * @param {Array<[string, number]>} issueCounts Each issue that the project's images have, with their number.
 * @param {(changes: object) => void} changeQuery
 */
export function drawChips(query, issueCounts, changeQuery) {
  function removeFilter(filter) {
    changeQuery({ filters: query.filters.filter((other) => other !== filter) });
  }
  /** The new filter takes the place of any that selects an issue. */
  function filterByIssue(test, issue) {
    const others = query.filters.filter((filter) => !selectsIssue(filter));
    changeQuery({ filters: [...others, { column: "issues", test, value: issue }] });
  }

  const removableChip = (text, remove) => button(`${text} ✕`, null, remove, { "aria-pressed": true });
  const filterChip = (filter) =>
    removableChip(`${filter.column} ${filter.test} ${filter.value}`, () => removeFilter(filter));
  const hideInsteadChip = ({ value }) => button(`Hide ${value} instead`, null, () => filterByIssue("is not", value));
  const issueChip = ([issue, count]) =>
    button(`${issue} ${withCommas(count)}`, null, () => filterByIssue("is", issue), { "data-issue": issue });

  const filteredIssues = query.filters.filter(({ column }) => column === "issues").map(({ value }) => value);
  const offeredIssues = issueCounts.filter(([issue]) => !filteredIssues.includes(issue));
  drawIfChanged(byId("chips"), [query.filters, query.like, offeredIssues], () => [
    query.like && removableChip("Like one image", () => changeQuery({ like: null })),
    query.filters.map(filterChip),
    query.filters.filter(selectsIssue).map(hideInsteadChip),
    offeredIssues.length > 0 && el("span", { class: "quiet" }, "Issues:"),
    offeredIssues.map(issueChip),
  ]);
}
