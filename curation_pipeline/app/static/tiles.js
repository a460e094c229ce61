/** @file A tile: one file in a grid, as a thumbnail with a caption. */
import { formatValue } from "./text.js";

/**
 * Makes the tile of a file.
 * @param {{id: string, values: object}} file The id of its image, and its values by column.
 * @param {() => void} onClick
 * @returns {HTMLButtonElement}
 */
export function makeTile({ id, values }, onClick) {
  const { path, score, stars, liked, issues, ...otherColumns } = values;
  const details = [];
  if (stars != null) details.push(`★${formatValue(stars)}`);
  if (liked != null) details.push(describeLikes(liked));
  for (const [column, value] of Object.entries(otherColumns)) {
    if (value != null) details.push(`${column} ${formatValue(value)}`);
  }
  const caption = details.join(" · ");
  const tooltip = [path, caption].filter(Boolean).join("\n");
  return el(
    "button",
    { class: "tile", type: "button", title: tooltip, "data-id": id, onclick: onClick },
    el("img", { src: `image/${id}/small`, alt: "", loading: "lazy" }),
    el(
      "span",
      {},
      score != null && el("b", {}, score.toFixed(2)),
      issues?.length > 0 && el("i", {}, formatValue(issues)),
      caption,
    ),
    el("span", { class: "quiet" }, path),
  );
}

/** Returns a word for the share of an image's answers that are likes, from 0 to 1. */
function describeLikes(share) {
  if (share === 1) return "liked";
  if (share === 0) return "disliked";
  return "split";
}
