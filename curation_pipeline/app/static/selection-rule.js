/**
 * @file The rule by which pictures are selected, such as "the best 30": see `SelectionRule` in selection_rule.py.
 *
 * It lives in the address. A field that the address lacks is that of the rule which was last saved in the project, so
 * a selection outlives a restart of the app.
 */
import { addViewField, changeView, COUNT, oneOf, onView, readView } from "./address.js";
import { app, save } from "./server.js";

const DEFAULT_RULE = { keep: "unset", count: 30, stars: 4, stacks: true, flawed: false };
const YES_OR_NO = {
  read: ([text]) => (["0", "1"].includes(text) ? text === "1" : null),
  write: (isOn) => (isOn == null ? [] : [isOn ? "1" : "0"]),
};
const STARS = {
  read: ([text]) => (/^[1-5]$/.test(text) ? Number(text) : null),
  write: COUNT.write,
};
const FIELDS = {
  keep: oneOf("unset", "all", "best", "picks", "stars"),
  count: COUNT,
  stars: STARS,
  stacks: YES_OR_NO,
  flawed: YES_OR_NO,
  show: oneOf("selected", "rest"), // which pictures the grid shows, if not all
};
for (const [name, kind] of Object.entries(FIELDS)) addViewField(name, kind);

/** The fields of the view on which `selectionQuery` depends. */
export const SELECTION_FIELDS = Object.keys(FIELDS);

let openingRule = null; // the saved rule as the page found it; another tab's later choice leaves this page's alone

/** Returns the rule in force. It needs `app.state`. */
export function selectionRule() {
  openingRule ??= app.state.saved_selection?.rule ?? DEFAULT_RULE;
  const view = readView();
  return Object.fromEntries(Object.keys(DEFAULT_RULE).map((name) => [name, view[name] ?? openingRule[name]]));
}

/** Returns the fields that a request needs beside the grid's query: see `SelectionQuery` in requests/selection.py. */
export function selectionQuery() {
  return { selection: selectionRule(), show: readView().show ?? "all" };
}

/**
 * Changes some fields of the rule, and saves it in the project.
 * @param {object} changes
 * @param {{push?: boolean}} [options] With `push`, the change is a step of its own, which Back undoes.
 */
export function changeSelection(changes, { push = true } = {}) {
  changeView({ ...selectionRule(), ...changes }, { push });
  saveSelection();
}

/** Whether the project's saved rule, which `curation export` follows, is the one in force here. */
export function isSelectionSaved() {
  const saved = app.state.saved_selection;
  const rule = selectionRule();
  return saved?.aspect === app.aspect && Object.keys(rule).every((name) => saved.rule[name] === rule[name]);
}

/** Saves the rule in force as the project's own. In a read-only project it stays in the address alone. */
function saveSelection() {
  if (app.state.cannot_save) return;
  const selection = selectionRule();
  save("save_selection", { selection }, "the selection");
}

onView((view, changed, isFromBrowser) => {
  const isRuleChanged = Object.keys(DEFAULT_RULE).some((name) => changed.has(name));
  if (isFromBrowser && isRuleChanged && app.state) saveSelection();
});
