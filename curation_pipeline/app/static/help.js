/** @file The help on `?`, which lists the keys of the present view, as the modules gave them to `describeKeys`. */
import { byId } from "./dom.js";

const dialog = byId("help");

/** Returns the keys of those contexts that pass a test, as pairs of the key and what it does. */
function keysOf(isWanted) {
  const descriptions = keyDescriptions.filter(({ context }) => byId(context) && isWanted(byId(context)));
  const texts = descriptions.map(({ texts }) => (typeof texts === "function" ? texts() : texts));
  return Object.entries(Object.assign({}, ...texts));
}

function makeSection(title, keys) {
  const rows = keys.map(([key, text]) => [el("dt", {}, el("kbd", {}, key)), el("dd", {}, text)]);
  return keys.length > 0 && el("section", {}, el("h3", {}, title), el("dl", {}, rows));
}

/** Opens the help. The present view is the dialog on top if one is open, and otherwise the tab. */
function openHelp() {
  const openDialog = document.activeElement.closest("dialog") ?? [...document.querySelectorAll("dialog[open]")].at(-1);
  const view = openDialog ?? document.querySelector("main");
  const keysOfView = keysOf((context) => view.contains(context) && context.getClientRects().length > 0);
  const keysOfHeader = openDialog ? [] : keysOf((context) => context === byId("header"));
  const onEveryTab = Object.fromEntries(keysOfHeader);
  const keysOnlyHere = keysOfView.filter(([key, text]) => onEveryTab[key] !== text);
  fill(
    dialog,
    el("div", { class: "row" }, el("h2", {}, "Keys"), button("Close", "Esc", () => dialog.close())),
    el("div", { class: "columns" }, makeSection("Here", keysOnlyHere), makeSection("On every tab", keysOfHeader)),
  );
  dialog.showModal();
}

onKeys(() => ({ "?": openHelp }));
byId("show-help").addEventListener("click", openHelp);
dialog.addEventListener("keydown", (event) => {
  if (!dialog.open) return; // its button keeps the focus for a moment after it has closed
  event.stopPropagation(); // so that no key acts on what lies under the help
  if (keyNames(event).includes("?")) dialog.close();
});
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
dialog.addEventListener("close", () => byId("show-help").blur());
