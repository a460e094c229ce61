/** @file The class editor on the Label tab. It is the list of names from the Answers tab, for the aspect's classes. */
import { drawIfChanged } from "./dom.js";
import { currentRater } from "./names.js";
import { makeNameRow } from "./name-dialog.js";
import { newId, save } from "./server.js";
import { onState, refreshState } from "./state.js";
import { announce } from "./status.js";

/** Fills an element with a field that adds classes, and the classes, each with buttons to rename and delete it. */
export function mountClassEditor(element) {
  const list = el("ul", { class: "names" });
  fill(element, makeAddForm(), list);
  onState(({ settings: { classes } }) => {
    drawIfChanged(list, classes, () => classes.map((name) => makeNameRow("class", { name })));
  });
}

/** Makes the field in which classes are typed, one at a time or with commas between. */
export function makeAddForm() {
  const problem = el("p", { class: "problem", role: "alert" });
  const field = el("input", { placeholder: "cat, dog, other", autocomplete: "off", oninput: () => fill(problem) });
  let isSaving = false;

  async function addClasses() {
    const typed = field.value;
    const classes = typed.split(",").map((name) => name.trim()).filter(Boolean);
    if (classes.length === 0 || isSaving) return;
    isSaving = true;
    try {
      const body = { classes, rater: currentRater(), id: newId() };
      const reply = await save("settings", body, `Classes ${classes.join(", ")}`, { showsRefusal: true });
      if (field.value === typed) {
        field.value = "";
        field.blur(); // so that the number keys answer
      }
      announce(`${reply.description}.`);
      await refreshState();
    } catch (error) {
      fill(problem, error.message);
    }
    isSaving = false;
  }

  function submit(event) {
    event.preventDefault();
    addClasses();
  }

  field.addEventListener("change", addClasses);
  const label = el("label", {}, "Add classes, with commas between ", field);
  return el("form", { class: "add-classes", onsubmit: submit }, label, el("button", {}, "Add"), problem);
}
