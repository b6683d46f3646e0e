// Lays two texts side by side.

const CONTEXT = 3;
const MOST_CELLS = 4_000_000; // beyond that, the whole middle counts as changed

/** Rows of `{left, right, changed}`, where a side is `{number, text}` or null. */
export function sideBySide(before, after) {
  const [left, right] = [before, after].map(numberedLines);
  const rows = [];
  let [i, j] = [0, 0];
  for (const [x, y] of [...commonLines(left, right), [left.length, right.length]]) {
    while (i < x || j < y)
      rows.push({ left: i < x ? left[i++] : null, right: j < y ? right[j++] : null, changed: true });
    if (x < left.length) rows.push({ left: left[i++], right: right[j++], changed: false });
  }
  return rows;
}

/** Each run of rows that are far from any change becomes `{skipped: count}`. */
export function folded(rows) {
  const result = [];
  rows.forEach((row, index) => {
    const isNear = rows.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some((each) => each.changed);
    if (isNear) result.push(row);
    else if (result.at(-1)?.skipped) result.at(-1).skipped++;
    else result.push({ skipped: 1 });
  });
  return result;
}

function numberedLines(text) {
  const lines = text ? text.replace(/\n$/, "").split("\n") : [];
  return lines.map((line, index) => ({ number: index + 1, text: line }));
}

/** The pairs of positions of a longest common subsequence. */
function commonLines(left, right) {
  const shorter = Math.min(left.length, right.length);
  let [head, tail] = [0, 0];
  while (head < shorter && left[head].text === right[head].text) head++;
  while (head + tail < shorter && left.at(-1 - tail).text === right.at(-1 - tail).text) tail++;
  const middle = (lines) => lines.slice(head, lines.length - tail).map((line) => line.text);
  return [
    ...Array.from({ length: head }, (_, i) => [i, i]),
    ...matches(middle(left), middle(right)).map(([x, y]) => [head + x, head + y]),
    ...Array.from({ length: tail }, (_, i) => [left.length - tail + i, right.length - tail + i]),
  ];
}

function matches(a, b) {
  if (a.length * b.length > MOST_CELLS) return [];
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let x = a.length - 1; x >= 0; x--) {
    for (let y = b.length - 1; y >= 0; y--) {
      longest[x][y] = a[x] === b[y] ? longest[x + 1][y + 1] + 1 : Math.max(longest[x + 1][y], longest[x][y + 1]);
    }
  }
  const pairs = [];
  for (let x = 0, y = 0; x < a.length && y < b.length;) {
    if (a[x] === b[y]) pairs.push([x++, y++]);
    else if (longest[x + 1][y] >= longest[x][y + 1]) x++;
    else y++;
  }
  return pairs;
}

/** `text` as [start, middle, end], where the middle is the words that differ from `other`. */
export function differingPart(text, other) {
  const [words, others] = [text, other].map((each) => each.match(/[\p{L}\p{N}]+|[^]/gu) ?? []);
  const shorter = Math.min(words.length, others.length);
  let [head, tail] = [0, 0];
  while (head < shorter && words[head] === others[head]) head++;
  while (head + tail < shorter && words.at(-1 - tail) === others.at(-1 - tail)) tail++;
  const end = words.length - tail;
  return [words.slice(0, head), words.slice(head, end), words.slice(end)].map((part) => part.join(""));
}
