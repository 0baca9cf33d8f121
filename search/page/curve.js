import { $ } from "./common.js";

export function drawCurve(svg, timeline, duration) {
  const scores = timeline.map(([, score]) => score);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const height = (score) => 90 - (80 * (score - low)) / Math.max(high - low, 0.01); // so that noise stays flat
  const whole = timeline.length ? [[0, scores[0]], ...timeline, [duration, scores.at(-1)]] : [];
  const points = whole.map(([time, score]) => `${(100 * time) / duration},${height(score)}`).join(" ");
  $("polyline", svg).setAttribute("points", points);
  $("polygon", svg).setAttribute("points", `0,100 ${points} 100,100`);
}

export function markMoment(svg, { start, end }, duration) {
  const width = Math.max(1, (100 * (end - start)) / duration);
  $("rect", svg).setAttribute("x", Math.min((100 * start) / duration, 100 - width));
  $("rect", svg).setAttribute("width", width);
}
