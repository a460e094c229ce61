/** @file The Label tab's controls: the way of labelling, the goal, the rater's name, the words and the classes. */
import { onView, readView } from "./address.js";
import { mountClassEditor } from "./class-editor.js";
import { showCurve } from "./curve.js";
import { byId, drawIfChanged, isDialogOpen, setOptions } from "./dom.js";
import { chooseRater, currentRater } from "./names.js";
import { askAgain, askWith, stopAsking } from "./questions.js";
import { labelAll, labelOnly, questionScope } from "./scope.js";
import { app, newId, save } from "./server.js";
import { onState, onSwitch, readPreference, savePreference, switchAspect } from "./state.js";
import { counted } from "./text.js";
import { onUndone } from "./undo.js";
import { answerKeysOf, WAYS } from "./ways.js";

const GOALS = { learn: "Learn my taste", best: "Find the best" };
// The values that each of the tab's remembered choices can have. The first is its default.
const CHOICES = { way: Object.keys(WAYS), goal: Object.keys(GOALS), size: ["4", "6", "9", "3"] };

let undoneQuestion = null; // until the tab is ready to ask it again

/** Returns a remembered choice, or its default if the browser holds none that is valid. */
function preference(name) {
  const remembered = readPreference(name);
  return CHOICES[name].includes(remembered) ? remembered : CHOICES[name][0];
}

function choose(name, value) {
  savePreference(name, value);
  drawTab();
}

function chooseNext(name) {
  const values = CHOICES[name];
  choose(name, values[(values.indexOf(preference(name)) + 1) % values.length]);
}

/** Returns what to ask and whom. */
function chosenSetup() {
  const way = preference("way");
  return {
    aspect: app.aspect,
    way,
    goal: way === "classes" ? "learn" : preference("goal"),
    size: Number(preference("size")),
    rater: currentRater(),
    ...questionScope(),
  };
}

/** Whether the tab is open, and the state is that of the aspect that the header shows. */
function isReady() {
  return readView().tab === "label" && app.aspect != null && app.state.aspect === app.aspect;
}

function drawTab() {
  if (!isReady()) {
    stopAsking();
    return;
  }
  const setup = chosenSetup();
  drawChoices(setup);
  drawTextFields(setup.rater);
  showCurve(setup.way, counted(countAnswers(setup.way), "answer"));
  askWith(setup);
  if (undoneQuestion?.aspect === setup.aspect && undoneQuestion.way === setup.way) askAgain(undoneQuestion);
  undoneQuestion = null;
}

/** Draws the buttons for the ways and the goals, and hides the controls that the chosen way has no use for. */
function drawChoices({ way, goal, size }) {
  drawRowOfButtons(byId("ways"), "way", WAYS, way);
  drawRowOfButtons(byId("goals"), "goal", GOALS, goal);
  setOptions(byId("size"), CHOICES.size.toSorted(), String(size), (count) => `of ${count}`);
  byId("size").hidden = way !== "choices";
  byId("class-editor").hidden = way !== "classes";
  byId("goals").hidden = way === "classes";
  byId("words").hidden = way === "classes" || !app.state.uses_words;
}

/** Draws a button for each value of a choice, with the chosen one pressed. `titles` has their texts by value. */
function drawRowOfButtons(row, name, titles, chosenValue) {
  const makeButton = ([value, title]) => button(title, null, () => choose(name, value), { "data-value": value });
  drawIfChanged(row, titles, () => Object.entries(titles).map(makeButton));
  for (const child of row.children) child.setAttribute("aria-pressed", child.dataset.value === chosenValue);
}

/** Fills in the rater's name and the words. A field that is being typed in is left alone. */
function drawTextFields(rater) {
  const { like, dislike } = app.state.settings;
  for (const [id, text] of Object.entries({ rater, like, dislike })) {
    const field = byId(id);
    const source = JSON.stringify([app.aspect, text]);
    if (document.activeElement === field || field.drawnFrom === source) continue;
    field.drawnFrom = source;
    field.value = text;
  }
  byId("words-note").textContent = describeWords();
}

/** Returns the note on what the words "I like" and "I dislike" can do with this encoder. */
function describeWords() {
  if (app.state.reads_text) return "Optional. Words start the score before any answer.";
  if (app.state.embedded) return "This encoder cannot read words.";
  return "Words count once images are embedded.";
}

/** Counts the answers that teach what this way teaches: the classes, or the score, which all other ways share. */
function countAnswers(way) {
  const { classes = 0, ...countsForScore } = app.state.answers;
  if (way === "classes") return classes;
  return Object.values(countsForScore).reduce((sum, count) => sum + count, 0);
}

/** Answers under the typed name from now on. If it is empty or refused, the field goes back to the name in use. */
async function changeRater({ target: field }) {
  const typed = field.value.trim();
  try {
    if (typed) await chooseRater(typed);
  } catch (error) {
    byId("rater-note").textContent = error.message;
  }
  field.drawnFrom = null;
  drawTab();
}

/** Saves the words in the field `like` or `dislike`. */
function saveWords({ target: field }) {
  const words = { [field.id]: field.value.trim() };
  save("settings", { ...words, rater: currentRater(), id: newId() }, `the words for what you ${field.id}`);
}

/** Asks an undone answer's question again, under its own aspect and with the controls of its own way. */
function returnToQuestion({ question }) {
  if (!question || readView().tab !== "label") return;
  savePreference("way", question.way);
  const size = String(question.images.length);
  if (question.way === "choices" && CHOICES.size.includes(size)) savePreference("size", size);
  undoneQuestion = question;
  if (question.aspect === app.aspect) drawTab();
  else switchAspect(question.aspect);
}

function actionsByKey() {
  if (!isReady() || isDialogOpen()) return null;
  const actions = { w: () => chooseNext("way"), n: () => byId("rater").select() };
  actions.f = readView().these ? labelAll : () => labelOnly();
  if (preference("way") === "choices") actions["+"] = () => chooseNext("size");
  if (preference("way") === "classes") actions.c = () => byId("class-editor").querySelector("input").focus();
  else actions.g = () => chooseNext("goal");
  return actions;
}

function keysForHelp() {
  return {
    ...answerKeysOf(preference("way")),
    s: "Skip",
    z: "Zoom",
    u: "Undo",
    w: "Switch to the next way of labelling",
    ...(preference("way") !== "classes" && { g: "Switch the goal: learn my taste, or find the best" }),
    f: readView().these ? "Ask about all pictures again" : "Ask only about the pictures that Browse shows",
    n: "Type your name",
  };
}

byId("rater").addEventListener("change", changeRater);
byId("rater").addEventListener("input", () => fill(byId("rater-note")));
byId("lift-scope").addEventListener("click", labelAll);
byId("size").addEventListener("change", () => choose("size", byId("size").value));
byId("like").addEventListener("change", saveWords);
byId("dislike").addEventListener("change", saveWords);
for (const field of ["rater", "like", "dislike"].map(byId)) {
  field.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && field.blur());
}
mountClassEditor(byId("class-editor"));
onState(drawTab);
onSwitch(drawTab);
onView(drawTab);
onUndone(returnToQuestion);
onKeys(actionsByKey);
describeKeys("label", keysForHelp);
