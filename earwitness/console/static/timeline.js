// Draws a leg's marks, one a second: 0 to 6 real, 7 and 8 doubtful, 9 synthetic, "." no signal, "?" not analysed.
// The detector's manifest sets the scores at which those levels begin.
// Height and pattern say as much as colour does.
import { fromTemplate } from "./page.js";

const STEP = 10;
const HEIGHT = 24;

function shapeOf(mark, x) {
  const bar = (height, top = HEIGHT - height) => `M${x} ${top}h7v${height}h-7z`;
  if (mark === "?") return ["lost", [1, 7, 13, 19].map((top) => bar(3, top)).join("")];
  if (mark === "." || mark === "=") return ["quiet", `M${x + 2} ${HEIGHT - 2}h3v2h-3z`];
  if (mark === " ") return ["quiet", ""];
  const level = Number(mark);
  return [level === 9 ? "synthetic" : level >= 7 ? "doubtful" : "calm", bar(3 + (level / 9) ** 2 * (HEIGHT - 3))];
}

export function drawTimeline(marks, svg = fromTemplate("timeline")) {
  const paths = { calm: "", doubtful: "", synthetic: "", quiet: "", lost: "" };
  [...marks].forEach((mark, place) => {
    const [kind, shape] = shapeOf(mark, place * STEP);
    paths[kind] += shape;
  });
  for (const path of svg.children) path.setAttribute("d", paths[path.classList[0]]);
  const count = (pattern) => marks.match(pattern)?.length ?? 0;
  svg.setAttribute("viewBox", `0 0 ${marks.length * STEP} ${HEIGHT}`);
  svg.ariaLabel = `${count(/[0-6]/g)} s real, ${count(/[78]/g)} s doubtful, ${count(/9/g)} s synthetic, ${count(/\?/g)} s not analysed`;
  return svg;
}
