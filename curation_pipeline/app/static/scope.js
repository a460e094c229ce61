/** @file Which pictures Label asks about: all, those that Browse shows, or those that were chosen there. */
import { addViewField, changeView, readView, TEXT } from "./address.js";
import { gridQuery } from "./grid-query.js";
import { selectionQuery } from "./selection-rule.js";
import { newId } from "./server.js";

const STORAGE_KEY = "images chosen for labelling";

// Their ids are too many for the address, so it holds only the `name` under which this browser tab keeps them.
let chosen = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
addViewField("only", TEXT);

/**
 * Goes to the Label tab, and has it ask only about some pictures.
 * @param {?string[]} [imageIds] Without them, the pictures are those that the search, filters and selection show.
 */
export function labelOnly(imageIds = null) {
  if (imageIds) {
    chosen = { name: newId(), imageIds };
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify(chosen));
    } catch {
      // They are too many to keep. After a reload, Label asks about all that Browse shows, and says so.
    }
  }
  changeView({ tab: "label", these: true, only: imageIds && chosen.name }, { push: true });
}

export function labelAll() {
  changeView({ these: false, only: null }, { push: true });
}

/** Returns the fields `within` and `among` of a request: see `LabellingSetup` in requests/questions.py. */
export function questionScope() {
  const { these, only } = readView();
  if (!these) return { within: null, among: null };
  if (only === chosen?.name) return { within: null, among: chosen.imageIds };
  return { within: { ...gridQuery(), ...selectionQuery(), sort: null, descending: false }, among: null };
}

/** Returns in words which pictures such fields mean, or "" for all. */
export function describeScope({ within, among }) {
  if (among) return "the pictures that you chose in Browse";
  if (!within) return "";
  const search = within.words || within.name;
  return search ? `the pictures that Browse shows for “${search}”` : "the pictures that Browse shows";
}
