/** @file The header's list of aspects, which picks what is being judged, and the form that makes a new one. */
import { byId, setOptions } from "./dom.js";
import { app, newId, save } from "./server.js";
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

/** Has the server store the new aspect. Only then is it switched to, under the spelling that the server gives. */
async function addAspect(event) {
  event.preventDefault();
  const name = nameField.value.trim();
  showNote("Saving…");
  try {
    const reply = await save("settings", { aspect: name, id: newId() }, `the aspect "${name}"`, { showsRefusal: true });
    if (!dialog.open) return;
    dialog.close();
    switchAspect(reply.aspect ?? name);
  } catch (error) {
    showNote(error.message, { isProblem: true });
  }
}

onState(drawList);
onSwitch(drawList);
list.addEventListener("change", pickFromList);
dialog.addEventListener("submit", addAspect);
dialog.addEventListener("keydown", (event) => event.stopPropagation()); // no key acts on what lies under the form
nameField.addEventListener("input", () => showNote(""));
byId("cancel-aspect").addEventListener("click", () => dialog.close());
onKeys(() => app.aspect && !document.querySelector("dialog[open]") && { "Shift+s": switchToNextAspect, "Shift+n": openForm });
describeKeys("header", { "Shift+S": "Switch to the next aspect", "Shift+N": "Add an aspect: something else to judge" });
