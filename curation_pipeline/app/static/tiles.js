// A file in a grid.
import { plain } from "./state.js";

export function tile({ id, values }, open) {
  const { path, score, stars, liked, issues, ...others } = values;
  const given = [stars != null && `★${plain(stars)}`, liked != null && (liked === 1 ? "liked" : liked ? "split" : "disliked")];
  const more = Object.entries(others).filter(([, value]) => value != null).map(([name, value]) => `${name} ${plain(value)}`);
  const about = [...given.filter(Boolean), ...more].join(" · ");
  return el("button", { class: "tile", type: "button", title: [path, about].filter(Boolean).join("\n"), "data-id": id, onclick: open },
    el("img", { src: `image/${id}/small`, alt: "", loading: "lazy" }),
    el("span", {}, score != null && el("b", {}, score.toFixed(2)), issues?.length > 0 && el("i", {}, plain(issues)), about),
    el("span", { class: "quiet" }, path));
}
