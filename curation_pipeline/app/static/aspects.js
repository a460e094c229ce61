/** @file The header's list of aspects, which picks what is being judged, and the form that makes a new one. */
import { byId, isDialogOpen, setOptions } from "./dom.js";
import { chooseAspect } from "./names.js";
import { app } from "./server.js";
import { onState, onSwitch, switchAspect } from "./state.js";

const NEW_ASPECT = ""; // the value of the option "New aspect…"

const list = byId("aspect");
const dialog = byId("new-aspect");
const nameField = byId("aspect-name");

function drawList() {
  const aspects = new Set([...app.state.aspects, app.aspect]);
  setOptions(list, [...aspects, NEW_ASPECT], app.aspect, (aspect) => aspect || "New aspect…");
}

function pickFromList() {
  if (list.value !== NEW_ASPECT) {
    switchAspect(list.value);
    return;
  }
  list.value = app.aspect;
  list.blur();
  openForm();
}

function switchToNextAspect() {
  const { aspects } = app.state;
  switchAspect(aspects[(aspects.indexOf(app.aspect) + 1) % aspects.length]);
}

function openForm() {
  nameField.value = "";
  showNote("");
  dialog.showModal();
}

function showNote(text, { isProblem = false } = {}) {
  fill(byId("aspect-note"), el("span", { class: isProblem ? "problem" : "quiet" }, text));
}

/** Makes the typed aspect and switches to it. The form stays open until the server has stored or refused it. */
async function addAspect(event) {
  event.preventDefault();
  showNote("Saving…");
  try {
    await chooseAspect(nameField.value.trim());
    dialog.close();
  } catch (error) {
    showNote(error.message, { isProblem: true });
  }
}

function actionsByKey() {
  if (!app.aspect || isDialogOpen()) return null;
  return { "Shift+s": switchToNextAspect, "Shift+n": openForm };
}

onState(drawList);
onSwitch(drawList);
list.addEventListener("change", pickFromList);
dialog.addEventListener("submit", addAspect);
dialog.addEventListener("keydown", (event) => dialog.open && event.stopPropagation()); // no key acts under the form
nameField.addEventListener("input", () => showNote(""));
byId("cancel-aspect").addEventListener("click", () => dialog.close());
onKeys(actionsByKey);
describeKeys("header", { "Shift+S": "Switch to the next aspect", "Shift+N": "Add an aspect: another thing to judge" });
