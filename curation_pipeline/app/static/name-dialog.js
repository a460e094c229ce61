/** @file Renames, merges and deletes an aspect, a class or a rater, in a dialog that first says what will happen. */
import { currentRater, followName } from "./names.js";
import { app, callApi, latestCallOnly, newId, save } from "./server.js";
import { announce } from "./status.js";
import { counted } from "./text.js";

const fetchPreview = latestCallOnly();

/**
 * Makes a list's item for a name, with its buttons.
 * @param {"aspect"|"class"|"rater"} kind
 * @param {{name: string, answers?: number, fixed?: ?string}} entry `fixed` says why it cannot be changed.
 */
export function makeNameRow(kind, { name, answers, fixed }) {
  function makeButton(text, isDeletion) {
    return button(text, null, () => openDialog(kind, name, isDeletion), { "aria-label": `${text} ${kind} ${name}` });
  }
  const count = answers !== undefined && el("span", { class: "quiet" }, ` ${counted(answers, "answer")}`);
  const buttons = [makeButton("Rename", false), makeButton("Delete", true)];
  const controls = fixed ? el("p", { class: "quiet" }, fixed) : buttons;
  return el("li", { "data-name": name }, el("span", {}, el("bdi", {}, name), count), controls);
}

/** Opens the dialog that renames a name, which may merge it with another, or that deletes it. */
function openDialog(kind, name, isDeletion) {
  const aspect = app.aspect;
  const field = el("input", { value: name, autocomplete: "off", autofocus: "", oninput: showPreview });
  const note = el("p", { role: "status" });
  const verb = isDeletion ? "Delete" : "Rename";
  const confirmButton = el("button", { class: "main", autofocus: isDeletion ? "" : null }, verb);
  const form = el(
    "form",
    { onsubmit: submit },
    el("h3", {}, `${verb} the ${kind} “${name}”`),
    !isDeletion && el("label", {}, "New name ", field),
    note,
    el("div", { class: "row" }, confirmButton, button("Cancel", "Esc", () => dialog.close())),
  );
  const dialog = el("dialog", { id: "name-dialog", onclose: () => dialog.remove(), onkeydown: keepKeysInside }, form);
  let toldMerge = null; // the new name, once the dialog says that it would be a merge
  let isSaving = false;

  const request = () => ({ aspect, kind, name, new_name: isDeletion ? null : field.value });

  function say(text, isProblem = false) {
    note.className = isProblem ? "problem" : "";
    fill(note, text);
  }

  /** Says what the button would do with the name as it is typed. */
  async function showPreview() {
    const asked = request();
    toldMerge = null;
    fill(confirmButton, verb);
    const isUntouched = !isDeletion && [name, ""].includes(field.value.trim());
    const isOutdated = () => asked.new_name !== request().new_name;
    if (isUntouched) return say(`Typing the name of another ${kind} merges the two.`);
    try {
      const preview = await fetchPreview("preview_rename", asked);
      if (preview && !isOutdated()) showOutcome(preview, asked.new_name);
    } catch (error) {
      if (!isOutdated()) say(error.message, true);
    }
  }

  function showOutcome({ text, is_merge: isMerge }, newName) {
    say(text);
    if (!isMerge) return;
    toldMerge = newName;
    fill(confirmButton, "Merge");
  }

  /** Makes the change, unless it is a merge that the dialog has not told of yet. Then it tells first. */
  async function submit(event) {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    const asked = request();
    const merge = !isDeletion && toldMerge === asked.new_name;
    try {
      const preview = await callApi("preview_rename", asked);
      if (preview.is_merge && !merge) showOutcome(preview, asked.new_name);
      else await carryOut({ ...asked, merge });
    } catch (error) {
      say(error.message, true);
    }
    isSaving = false;
  }

  async function carryOut(asked) {
    const body = { ...asked, rater: currentRater(), id: newId() };
    const reply = await save("rename", body, `The change to “${name}”`, { showsRefusal: true });
    dialog.close();
    await followName(kind, name, reply.name);
    announce(`${reply.description}. Ctrl+Z undoes it.`);
  }

  /** Keeps the page's shortcuts from acting behind the dialog, and lets Esc close it from the field too. */
  function keepKeysInside(event) {
    event.stopPropagation();
  }

  document.body.append(dialog);
  dialog.showModal();
  field.select();
  showPreview();
}
