/** @file The Label tab's controls: the way of labelling, the goal, the rater's name, the words and the classes. */
import { showCurve } from "./curve.js";
import { byId, drawIfChanged, setOptions } from "./dom.js";
import { adaptToState, isAskingWith, showStatus, startAsking } from "./questions.js";
import { app, callApi } from "./server.js";
import { onState, readPreference, refreshState, savePreference } from "./state.js";
import { counted } from "./text.js";

const WAYS = { stars: "Stars", likes: "Like or not", pairs: "A or B", choices: "Best of several", classes: "Classes" };
const GOALS = { learn: "Learn my taste", best: "Find the best" };
const CHOICE_SIZES = ["3", "4", "6", "9"];

let previousState = null;

/** Returns what to ask and whom, from the choices that the browser remembers. */
function chosenSetup() {
  const way = readPreference("way") ?? "stars";
  const goal = way === "classes" ? "learn" : (readPreference("goal") ?? "learn");
  const size = Number(readPreference("size") ?? 4);
  const name = readPreference("rater") ?? "me";
  return { aspect: app.aspect, way, goal, size, rater: name || null };
}

/** Draws the tab, if it is open, for the server's state and the user's choices. */
function drawTab(state) {
  if (byId("label").hidden) return;
  const setup = chosenSetup();
  drawChoices(setup);
  drawTextFields(state, setup.rater);
  showCurve(setup.way, counted(countAnswers(state, setup.way), "answer"));
  if (isAskingWith(setup)) adaptToState(state, previousState);
  else startAsking(setup);
  previousState = state;
}

/** Draws the buttons for the ways and the goals, and hides the controls that the chosen way has no use for. */
function drawChoices({ way, goal, size }) {
  drawRowOfButtons(byId("ways"), "way", WAYS, way);
  drawRowOfButtons(byId("goals"), "goal", GOALS, goal);
  setOptions(byId("size"), CHOICE_SIZES, String(size), (count) => `of ${count}`);
  byId("size").hidden = way !== "choices";
  byId("classes-field").hidden = way !== "classes";
  byId("goals").hidden = way === "classes";
  byId("words").hidden = way === "classes";
}

/** Draws a button for each value of a preference, with the chosen one pressed. `titles` has their texts by value. */
function drawRowOfButtons(row, preference, titles, chosen) {
  function makeButton([value, title]) {
    const attributes = { "aria-pressed": value === chosen, "data-value": value };
    return button(title, null, () => choose(preference, value), attributes);
  }
  drawIfChanged(row, chosen, () => Object.entries(titles).map(makeButton));
}

/** Fills in the rater's name, the words and the classes. A field that is being typed in is left alone. */
function drawTextFields(state, rater) {
  const { like, dislike, classes } = state.settings;
  const textsById = { rater: rater ?? "", like, dislike, classes: classes.join(", ") };
  for (const [id, text] of Object.entries(textsById)) {
    const field = byId(id);
    if (document.activeElement === field || field.savedText === text) continue;
    field.savedText = text;
    field.value = text;
  }
  byId("words-note").textContent = describeWords(state);
}

/** Returns the note on what the words "I like" and "I dislike" can do with this encoder. */
function describeWords(state) {
  if (state.reads_text) return "Optional. Words start the score before any answer.";
  if (state.embedded) return "This encoder cannot read words.";
  return "Words count once images are embedded.";
}

/** Counts the answers that teach what this way teaches: the classes, or the score, which all other ways share. */
function countAnswers(state, way) {
  const { classes = 0, ...countsForScore } = state.answers;
  if (way === "classes") return classes;
  return Object.values(countsForScore).reduce((sum, count) => sum + count, 0);
}

/** Remembers a choice in the browser, and gives the keyboard back to the question. */
function choose(preference, value) {
  savePreference(preference, value);
  document.activeElement.blur();
  drawTab(app.state);
}

/** Saves the aspect's words or classes in the project. */
async function saveSettings(changes) {
  document.activeElement.blur();
  try {
    await callApi("settings", changes);
    await refreshState();
  } catch (error) {
    showStatus(`Not saved. ${error.message}`, { isProblem: true });
  }
}

function saveClasses() {
  const names = byId("classes").value.split(",");
  saveSettings({ classes: names.map((name) => name.trim()).filter(Boolean) });
}

byId("rater").addEventListener("change", () => choose("rater", byId("rater").value.trim()));
byId("size").addEventListener("change", () => choose("size", byId("size").value));
byId("like").addEventListener("change", () => saveSettings({ like: byId("like").value.trim() }));
byId("dislike").addEventListener("change", () => saveSettings({ dislike: byId("dislike").value.trim() }));
byId("classes").addEventListener("change", saveClasses);
onState(drawTab);
