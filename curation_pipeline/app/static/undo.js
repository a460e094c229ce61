/** @file Undo. The history is kept on the server, so it survives a reload, and each rater undoes their own changes. */
import { refreshMarks } from "./marks.js";
import { currentRater, followName } from "./names.js";
import { newId, save } from "./server.js";
import { refreshState } from "./state.js";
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
  if (reply.renaming) await goBackToOldName(reply.renaming);
  announce(reply.description);
  for (const listener of listeners) listener({ undone: reply.description, question: reply.question ?? null });
  await refreshState();
}

/** Has this tab use a name again, if it had moved on when that was renamed or deleted. */
async function goBackToOldName({ kind, old, new: successor, by_its_bearer: wasOwnName }) {
  if (kind === "aspect") await followName(kind, successor, old);
  if (kind === "rater" && wasOwnName) await followName(kind, successor, old);
}

onKeys(() => document.getElementById("review").hidden && { "Ctrl+z": undoLast });
