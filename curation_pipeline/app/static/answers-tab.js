/** @file The Answers tab: the last changes, the names of aspects, classes and raters, and the list of answers. */
import { drawAnswerList, answerListPanel } from "./answers-tab-list.js";
import { makeAddForm } from "./class-editor.js";
import { byId, drawIfChanged } from "./dom.js";
import { makeNameRow } from "./name-dialog.js";
import { currentRater } from "./names.js";
import { latestCallOnly } from "./server.js";
import { onState } from "./state.js";
import { announce } from "./status.js";
import { undoLast, undoStep } from "./undo.js";

const fetchNames = latestCallOnly();
const lists = { aspect: makeList("aspects"), class: makeList("class-names"), rater: makeList("raters") };
const historyList = makeList("history");
const classesTitle = el("h3");
let drawnFor = null;

function makeList(id) {
  return el("ul", { id, class: "names", tabindex: "-1" });
}

/** Draws the tab, if it is open and anything that it shows may have changed. */
async function drawTab(state) {
  if (byId("answers").hidden) return;
  const inputs = JSON.stringify([state.aspect, state.aspects, state.settings, state.answers_version, currentRater()]);
  drawAnswerList(state);
  if (inputs === drawnFor) return;
  drawnFor = inputs;
  try {
    const names = await fetchNames("names");
    if (names) drawNames(names, state.aspect);
  } catch (error) {
    drawnFor = null;
    announce(error.message);
  }
}

function drawNames(names, aspect) {
  classesTitle.textContent = `Classes of “${aspect}”`;
  for (const [kind, list] of Object.entries(lists)) {
    drawKeepingFocus(list, names[kind], () => names[kind].map((entry) => makeNameRow(kind, entry)));
  }
  drawKeepingFocus(historyList, [names.history, currentRater()], () => names.history.map(makeStepRow));
}

/** Draws a list as `drawIfChanged` does. If the focus was in it, it goes to the button at the same place. */
function drawKeepingFocus(list, contents, makeRows) {
  const position = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  drawIfChanged(list, contents, makeRows);
  if (position < 0 || list.contains(document.activeElement)) return;
  const buttons = list.querySelectorAll("button");
  (buttons[Math.min(position, buttons.length - 1)] ?? list).focus();
}

/** Makes the row for one step of the history. Each rater's last step has a button, which says whose step it undoes. */
function makeStepRow(step, index, steps) {
  const author = step.by ?? "the app, since the names differ only in case";
  const text = el("span", {}, step.description, el("span", { class: "quiet" }, ` by ${author}`));
  const isLastOfRater = step.by && steps.findIndex(({ by }) => by === step.by) === index;
  if (!isLastOfRater) return el("li", {}, text);
  if (step.by === currentRater()) return el("li", {}, text, button("Undo", "Ctrl+Z", undoLast));
  return el("li", {}, text, button(`Undo for ${step.by}`, null, () => undoStep(step.number)));
}

function focusOn(list) {
  (list.querySelector("button") ?? list).focus();
}

function makePanel(title, key, ...children) {
  return el("div", { class: "panel" }, el("div", { class: "row" }, title, el("kbd", {}, key)), children);
}

const addForm = makeAddForm();
fill(
  byId("answers"),
  el(
    "div",
    { id: "name-panels" },
    makePanel(el("h3", {}, "Aspects"), "a", lists.aspect),
    makePanel(classesTitle, "c", lists.class, addForm),
    makePanel(el("h3", {}, "Raters"), "r", lists.rater),
    makePanel(el("h3", {}, "Last changes"), "h", historyList),
  ),
  answerListPanel,
);
onState(drawTab);
onKeys(() => !byId("answers").hidden && {
  a: () => focusOn(lists.aspect),
  c: () => (lists.class.querySelector("button") ?? addForm.querySelector("input")).focus(),
  r: () => focusOn(lists.rater),
  h: () => focusOn(historyList),
});
describeKeys("answers", {
  "a, c, r": "Go to the aspects, the classes or the raters, to rename, merge or delete one",
  h: "Go to the last changes",
  "Tab, Enter": "Go to the next button, and press it",
});
