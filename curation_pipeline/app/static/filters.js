/**
 * @file The grid's filters: the buttons for flags, the form that adds any other, and the chips that remove them.
 *
 * A filter is `{column, test, value}`, as in `{column: "score", test: "at least", value: "3"}`.
 */
import { onView, readView } from "./address.js";
import { byId, drawIfChanged, isDialogOpen, setOptions } from "./dom.js";
import { changeQuery, focusGrid } from "./grid.js";
import { hasColumn } from "./grid-query.js";
import { app, latestCallOnly } from "./server.js";
import { onState } from "./state.js";
import { withCommas } from "./text.js";

const TESTS_OF_NUMBERS = ["at least", "at most", "is", "is not", "is empty", "is not empty"];
const TESTS_OF_TEXT = ["is", "is not", "contains", "is empty", "is not empty"];
const FLAG_FILTERS = {
  All: null,
  Picked: { column: "flag", test: "is", value: "pick" },
  Unflagged: { column: "flag", test: "is empty", value: "" },
  Rejected: { column: "flag", test: "is", value: "reject" },
};

const fetchPickedColumn = latestCallOnly();
const fetchIssues = latestCallOnly();
const flagButtons = Object.keys(FLAG_FILTERS).map((name) =>
  button(name, null, () => filterByFlag(name), { "data-flags": name }),
);
let issueCounts = []; // each issue that the project's images have, such as "blurry", with their number
let versionOfCounts = null;

/** Returns the name of the button that stands for a filter, or undefined if none does. */
function buttonNameOf(filter) {
  return Object.keys(FLAG_FILTERS).find((name) => JSON.stringify(FLAG_FILTERS[name]) === JSON.stringify(filter));
}

function pressedButtonName() {
  return readView().filters.map(buttonNameOf).find(Boolean) ?? "All";
}

function filterByFlag(name) {
  const others = readView().filters.filter((filter) => !buttonNameOf(filter));
  changeQuery({ filters: [...others, FLAG_FILTERS[name]].filter(Boolean) });
}

function filterByNextFlag() {
  const names = Object.keys(FLAG_FILTERS);
  filterByFlag(names[(names.indexOf(pressedButtonName()) + 1) % names.length]);
}

/** Whether a filter keeps only the images that have one issue. */
function selectsIssue({ column, test }) {
  return column === "issues" && test === "is";
}

/** Shows only the images with an issue, or with the test "is not" hides them, in place of any other issue's. */
function filterByIssue(test, issue) {
  const others = readView().filters.filter((filter) => !selectsIssue(filter));
  changeQuery({ filters: [...others, { column: "issues", test, value: issue }] });
}

function toggleFilterForm() {
  const form = byId("filter-form");
  form.hidden = !form.hidden;
  byId("add-filter").setAttribute("aria-expanded", !form.hidden);
  if (form.hidden) focusGrid();
  else fill(form, makeFilterForm()).firstChild.focus({ preventScroll: true });
}

/** Makes the fields of the form that adds a filter. The tests and suggested values follow the column that is picked. */
function makeFilterForm() {
  const columnSelect = el("select", { "aria-label": "Column" });
  const testSelect = el("select", { "aria-label": "Test" });
  const valueInput = el("input", { list: "offers", "aria-label": "Value" });
  const suggestions = el("datalist", { id: "offers" });

  async function adaptToColumn() {
    const column = await fetchPickedColumn("column", { column: columnSelect.value }).catch(() => ({ values: [] }));
    if (!column) return;
    const tests = column.kind === "number" ? TESTS_OF_NUMBERS : TESTS_OF_TEXT;
    setOptions(testSelect, tests, tests[0]);
    fill(suggestions, column.values.map(([value]) => el("option", { value })));
    valueInput.hidden = false;
  }

  function submit() {
    const needsValue = !valueInput.hidden;
    if (needsValue && !valueInput.value) {
      valueInput.focus();
      return;
    }
    const filter = { column: columnSelect.value, test: testSelect.value, value: needsValue ? valueInput.value : "" };
    toggleFilterForm();
    changeQuery({ filters: [...readView().filters, filter] });
  }

  setOptions(columnSelect, app.state.columns, app.state.columns[0]);
  columnSelect.addEventListener("change", adaptToColumn);
  testSelect.addEventListener("change", () => {
    valueInput.hidden = testSelect.value.endsWith("empty");
  });
  valueInput.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    submit();
  });
  setOptions(testSelect, TESTS_OF_TEXT, TESTS_OF_TEXT[0]);
  adaptToColumn();
  return [columnSelect, testSelect, valueInput, suggestions, button("Add", null, submit, { class: "main" })];
}

function removableChip(text, remove) {
  return button(`${text} ✕`, null, remove, { "aria-pressed": true });
}

/** Makes the chip of a filter, which a click removes. */
function filterChip(filter) {
  const { column, test, value } = filter;
  const text = hasColumn(column) ? `${column} ${test} ${value}` : `Not applied, since there is no column "${column}"`;
  const isAnother = (other) => JSON.stringify(other) !== JSON.stringify(filter);
  return removableChip(text, () => changeQuery({ filters: readView().filters.filter(isAnother) }));
}

function hideInsteadChip({ value }) {
  return button(`Hide ${value} instead`, null, () => filterByIssue("is not", value));
}

function issueChip([issue, count]) {
  return button(`${issue} ${withCommas(count)}`, null, () => filterByIssue("is", issue), { "data-issue": issue });
}

/** Draws the buttons for flags, a chip for each other filter, and one for each issue that could be filtered by. */
function drawFilters() {
  if (!app.state) return;
  const { filters, like } = readView();
  const pressedName = pressedButtonName();
  for (const node of flagButtons) node.setAttribute("aria-pressed", node.dataset.flags === pressedName);

  const chipFilters = filters.filter((filter) => buttonNameOf(filter) !== pressedName);
  drawIfChanged(byId("chips"), [chipFilters, like, app.state.columns], () => [
    like && removableChip("Like one image", () => changeQuery({ like: null, top: null })),
    chipFilters.map(filterChip),
    chipFilters.filter(selectsIssue).map(hideInsteadChip),
  ]);

  const filteredIssues = filters.filter(({ column }) => column === "issues").map(({ value }) => value);
  const offeredIssues = issueCounts.filter(([issue]) => !filteredIssues.includes(issue));
  drawIfChanged(byId("issues"), offeredIssues, () => [
    offeredIssues.length > 0 && el("span", { class: "quiet" }, "Files with issues:"),
    offeredIssues.map(issueChip),
  ]);
}

/** Fetches the counts of issues if they may have changed. After a failure, the next state tries again. */
async function refreshIssueCounts({ version, columns }) {
  if (version === versionOfCounts || readView().tab !== "browse") return;
  versionOfCounts = version;
  try {
    const column = columns.includes("issues") ? await fetchIssues("column", { column: "issues" }) : { values: [] };
    issueCounts = column?.values ?? issueCounts;
    drawFilters();
  } catch {
    versionOfCounts = null;
  }
}

fill(byId("flag-filters"), flagButtons, el("kbd", {}, "f"));
byId("add-filter").addEventListener("click", () => app.state && toggleFilterForm());
onState(drawFilters);
onState(refreshIssueCounts);
onView((view, changed) => (changed.has("filters") || changed.has("like")) && drawFilters());
onKeys(() => readView().tab === "browse" && !isDialogOpen() && { f: filterByNextFlag });
describeKeys("flag-filters", { f: "Show all, picked, unflagged or rejected pictures, in turn" });
