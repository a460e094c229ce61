/** @file Says above the grid how good the model is. */
import { byId } from "./dom.js";
import { onState } from "./state.js";

onState((state) => {
  byId("verdict").hidden = !state.verdict;
  byId("verdict").textContent = state.verdict;
});
