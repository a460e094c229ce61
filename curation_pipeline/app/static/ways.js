/** @file The ways of labelling, and the answers that each allows. */

export const WAYS = {
  stars: "Stars",
  likes: "Like or not",
  pairs: "A or B",
  choices: "Best of several",
  classes: "Classes",
};
const MAX_CLASSES_WITH_KEYS = 9;

/**
 * An answer that can be given.
 * @typedef {object} PossibleAnswer
 * @property {string} text For its button.
 * @property {string[]} keys That give it. The first is the one to show.
 * @property {(number|string)} value What the server is sent.
 * @property {number} [picture] The index of the picture that it says is the best.
 */

/**
 * @param {string} way
 * @param {number} pictureCount How many pictures the question has.
 * @param {string[]} classes The aspect's classes.
 * @returns {PossibleAnswer[]}
 */
export function possibleAnswers(way, pictureCount, classes) {
  switch (way) {
    case "stars":
      return [1, 2, 3, 4, 5].map((stars) => ({ text: `${stars} ★`, keys: [String(stars)], value: stars }));
    case "likes":
      return [
        { text: "Dislike", keys: ["ArrowLeft", "1"], value: 0 },
        { text: "Like", keys: ["ArrowRight", "2"], value: 1 },
      ];
    case "pairs":
      return [
        { text: "A", keys: ["ArrowLeft", "a", "1"], value: "a", picture: 0 },
        { text: "Tie", keys: ["ArrowDown", "t"], value: "tie" },
        { text: "B", keys: ["ArrowRight", "b", "2"], value: "b", picture: 1 },
      ];
    case "choices":
      return Array.from({ length: pictureCount }, (_, index) => {
        const number = String(index + 1);
        return { text: number, keys: [number], value: index, picture: index };
      });
    case "classes":
      return classes.map((name, index) => {
        const keys = index < MAX_CLASSES_WITH_KEYS ? [String(index + 1)] : [];
        return { text: name, keys, value: name };
      });
  }
}

/** Returns what a way's keys do, for the help. */
export function answerKeysOf(way) {
  return {
    stars: { "1 to 5": "Give stars" },
    likes: { "← →": "Dislike, like" },
    pairs: { "← →": "A is better, B is better", "↓": "A tie" },
    choices: { "1 to 9": "Choose the best picture", "+": "Change how many there are to choose from" },
    classes: { "1 to 9": "Give a class", c: "Edit the classes" },
  }[way];
}

/** Returns an answer as the status names it, as in "Saved: A is better". */
export function describeAnswer(way, { text, picture }) {
  if (picture == null) return text;
  return way === "pairs" ? `${text} is better` : `picture ${text} is best`;
}
