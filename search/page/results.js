// The cards of a search, with more of them as the reader scrolls.
import { isChosen, keyOf, toggle } from "./chosen.js";
import { $, address, folderOf, json, nameOf, span } from "./common.js";
import { drawCurve, markMoment } from "./curve.js";
import { asked, go, goLike, goUnder, place } from "./place.js";

const [list, more] = [$("#results"), $("#more")];
const PAGE = 24;
const MOST = 1000;

export function clearResults() {
  list.replaceChildren();
  more.textContent = "";
}

/** Runs until there are no more, or `signal` aborts it. `answered` gets the first answer. */
export async function showResults(signal, answered) {
  const [question, seen] = [{ ...asked(), under: place().under, top: PAGE, timelines: true }, new Set()];
  for (let skip = 0; skip < MOST; skip += PAGE) {
    const answer = await json("api/search", { ...question, skip }, { signal });
    if (!skip) answered(answer);
    // A library that is being indexed can move a result from one page to the next.
    list.append(...answer.results.filter((hit) => !seen.has(keyOf(hit)) && seen.add(keyOf(hit))).map(card));
    if (answer.results.length < PAGE) break;
    more.textContent = "Loading more…";
    await comesNear(more);
  }
  more.textContent = seen.size > PAGE ? "These are all the results." : "";
}

function comesNear(element) {
  return new Promise((resolve) => {
    const watch = (entries, observer) => entries.at(-1).isIntersecting && resolve(observer.disconnect());
    new IntersectionObserver(watch, { rootMargin: "300px" }).observe(element);
  });
}

function card(hit) {
  const { video, start, end, peak } = hit;
  const item = $("#card").content.firstElementChild.cloneNode(true);
  const flag = hit.missing ? "Moved or unmounted" : hit.weak ? "Weak match" : "";
  item.classList.toggle("weak", hit.weak);
  drawCurve($("svg", item), hit.timeline, hit.duration);
  markMoment($("svg", item), hit, hit.duration);
  if (hit.missing) $("img", item).remove();
  else Object.assign($("img", item), { src: address("thumbnail", { video, time: peak }), onerror: ({ target }) => target.remove() });
  Object.assign($(".flag", item), { textContent: flag, hidden: !flag });
  Object.assign($("b", item), { textContent: nameOf(video), title: video });
  $(".said", item).hidden = !hit.text;
  Object.assign($("q", item), { textContent: hit.text, title: hit.text ?? "" });
  $("small", item).textContent = hit.text_origin;
  $(".when", item).textContent = span(hit);
  $(".score", item).textContent = hit.score.toFixed(3);
  const folder = folderOf(video);
  Object.assign($(".folder", item), { textContent: nameOf(folder), title: `Search only in ${folder}`, disabled: !folder, onclick: () => goUnder(folder) });
  Object.assign($("input", item), { value: keyOf(hit), checked: isChosen(hit), onchange: () => toggle(hit) });
  $(".like", item).onclick = () => goLike(video, peak);
  $(".open", item).onclick = () => go({ ...place(), play: video, start, end }, { fromResults: true });
  return item;
}
