/** @file The aspect and the rater that this browser tab uses, which follow when their names are changed anywhere. */
import { app, newId, save } from "./server.js";
import { onState, readPreference, refreshState, switchAspect, switchRater } from "./state.js";
import { announce } from "./status.js";

const DEFAULT_RATER = "me"; // as in answers/names.py

let namesBeingChosen = 0;

/** Returns the name under which this tab answers. */
export function currentRater() {
  return readPreference("rater") || DEFAULT_RATER;
}

/** Switches to the aspect that the user has typed, which is made if it is new. It resolves to its spelling. */
export async function chooseAspect(typed) {
  const name = await useName("aspect", typed, `Aspect ${typed}`);
  await switchAspect(name);
  return name;
}

/**
 * Answers under the name that the user has typed, from this moment on. It resolves to the name's spelling, and rejects
 * if it cannot be one.
 */
export async function chooseRater(typed) {
  const previous = currentRater();
  switchRater(typed);
  namesBeingChosen += 1;
  try {
    const name = await useName("rater", typed, `Your name, ${typed}`);
    await refreshState(); // an earlier state may have it as a former name
    if (currentRater() === typed && name !== typed) switchRater(name);
    return name;
  } catch (error) {
    if (currentRater() === typed) switchRater(previous);
    throw error;
  } finally {
    namesBeingChosen -= 1;
  }
}

/** Moves this tab from one name to the next, which is null after a deletion. `kind` is "aspect", "rater" or "class". */
export async function followName(kind, from, to) {
  if (kind === "rater" && currentRater() === from) switchRater(to || DEFAULT_RATER);
  if (kind === "aspect" && app.aspect === from && to) await switchAspect(to);
  else await refreshState();
}

async function useName(kind, name, description) {
  const reply = await save("use_name", { kind, name, id: newId() }, description, { showsRefusal: true });
  return reply.name;
}

/** Leaves a rater's name that has been renamed or deleted in another tab, and says so. */
function leaveFormerRater({ former }) {
  const rater = currentRater();
  if (namesBeingChosen > 0 || !Object.hasOwn(former.rater, rater)) return;
  const successor = former.rater[rater] || DEFAULT_RATER;
  switchRater(successor);
  const fate = former.rater[rater] ? "renamed" : "deleted";
  announce(`The rater “${rater}” has been ${fate}. You answer as “${successor}”.`);
}

onState(leaveFormerRater);
