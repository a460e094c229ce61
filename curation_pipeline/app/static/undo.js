/** @file Undo. The history is kept on the server, so it survives a reload, and each rater undoes their own changes. */
import { refreshMarks } from "./marks.js";
import { currentRater } from "./names.js";
import { app, newId, save } from "./server.js";
import { refreshState, switchAspect, switchRater } from "./state.js";
import { announce } from "./status.js";

/**
 * What an undo did.
 * @typedef {object} Undone
 * @property {string} undone A sentence that says so.
 * @property {?{aspect: string, way: string, rater: string, images: string[], prompt: ?string}} question If it took back
 *     a single answer, the question that this answered.
 */

const listeners = [];

/**
 * Calls `listener` after each undo from this page, also one that found nothing to undo.
 * @param {(undone: Undone) => void} listener
 */
export function onUndone(listener) {
  listeners.push(listener);
}

/** Undoes the current rater's last change, and says what that was. */
export function undoLast() {
  return undoStep(null);
}

/** Undoes the step of the history that has this number, whoever made it. With null it is the rater's own last one. */
export async function undoStep(step) {
  const reply = await save("undo_last", { step, rater: currentRater(), id: newId() }, "Undo").catch(() => null);
  if (!reply) return; // the status says why
  refreshMarks();
  const { renaming } = reply;
  if (renaming?.kind === "aspect" && (renaming.new ?? app.aspect) === app.aspect) await switchAspect(renaming.old);
  if (renaming?.by_its_bearer && step === null) switchRater(renaming.old);
  announce(reply.description);
  for (const listener of listeners) listener({ undone: reply.description, question: reply.question ?? null });
  await refreshState();
}

onKeys(() => document.getElementById("review").hidden && { "Ctrl+z": undoLast });
