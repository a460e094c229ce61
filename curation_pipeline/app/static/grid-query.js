/** @file The view's search, filters and order, as the routes take them: see `GridQuery` in requests/grid.py. */
import { readView } from "./address.js";
import { app } from "./server.js";

/** The fields of the view that the query is made from. */
export const QUERY_FIELDS = ["name", "words", "like", "top", "filters", "sort", "direction"];

/** Returns the query for the files that the grid shows. A filter on a column that the project lacks is left out. */
export function gridQuery() {
  const { name, words, like, top, filters, direction } = readView();
  const sort = sortColumn();
  return {
    name,
    words,
    like,
    top: top ?? undefined,
    filters: filters.filter(({ column }) => hasColumn(column)),
    sort,
    descending: direction ? direction === "falling" : sort !== "path",
  };
}

export function hasColumn(column) {
  return app.state.columns.includes(column);
}

/** Returns the column that the user picked, or else the score, or without one the path. */
function sortColumn() {
  return [readView().sort, "score"].find(hasColumn) ?? "path";
}
