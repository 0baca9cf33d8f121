const [form, box, status, list, dialog, player, template] = ["form", "input", "#status", "ol", "dialog", "video", "template"].map(
  (selector) => document.querySelector(selector),
);
const address = (path, values) => `${path}?${new URLSearchParams(values)}`;
let pending;

function clock(seconds) {
  const text = new Date(seconds * 1000).toISOString().slice(11, 19);
  return text.replace(/^00:0?|^0/, "");
}

async function search(q) {
  pending?.abort();
  pending = new AbortController();
  status.textContent = "Searching…";
  try {
    const response = await fetch(address("api/search", { q, top: 24, timelines: true }), { signal: pending.signal });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    list.replaceChildren(...answer.results.map(card));
    status.textContent = `The best moments for “${q}” among ${answer.videos.toLocaleString()} videos, by ${answer.model}.`;
  } catch (error) {
    if (error.name === "AbortError") return;
    list.replaceChildren();
    status.textContent = error instanceof TypeError ? "The server has stopped. Start prvr-search serve again." : error.message;
  }
}

function card(hit) {
  const item = template.content.cloneNode(true);
  const part = (selector) => item.querySelector(selector);
  const scores = hit.timeline.map(([, score]) => score);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const across = (time) => (100 * time) / hit.duration;
  const points = hit.timeline.map(([time, score]) => `${across(time)},${92 - (84 * (score - low)) / (high - low || 1)}`);
  part("polyline").setAttribute("points", points.join(" "));
  part("rect").setAttribute("x", across(hit.start));
  part("rect").setAttribute("width", Math.max(3, across(hit.end - hit.start)));
  part("img").onerror = (event) => event.target.remove();
  part("img").src = address("thumbnail", { video: hit.video, time: hit.peak });
  part("b").textContent = hit.video.split(/[\\/]/).pop();
  part("span").textContent = `${clock(hit.start)}–${clock(hit.end)} · ${hit.score.toFixed(3)}`;
  part("button").title = hit.video;
  part("button").onclick = () => play(hit);
  return item;
}

function play({ video, start, end }) {
  const caption = document.querySelector("#playing");
  const load = (source, note, otherwise) => {
    caption.textContent = `${video}, from ${clock(start)}${note}`;
    player.onerror = otherwise;
    // A browser that knows the sound's codec but not the picture's plays without an error.
    player.onloadedmetadata = () => player.videoWidth || otherwise();
    player.src = source;
    player.play().catch(() => {});
  };
  const giveUp = () => (caption.textContent = `${video} cannot be played. It may be unmounted or damaged.`);
  const preview = () => load(address("preview", { video, start, end }), " (a converted preview)", giveUp);
  load(`${address("video", { video })}#t=${start}`, "", preview);
  dialog.showModal();
}

function followAddress() {
  box.value = new URLSearchParams(location.search).get("q") ?? "";
  if (box.value) search(box.value);
}

form.onsubmit = (event) => {
  event.preventDefault();
  history.pushState(null, "", address("", { q: box.value }));
  search(box.value);
};
dialog.onclose = () => player.pause();
document.onkeydown = (event) => {
  if (dialog.open) return;
  const cards = [...list.querySelectorAll("button")];
  const at = cards.indexOf(document.activeElement);
  const columns = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const step = at < 0 ? { ArrowDown: 1 } : { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  if (event.key in step) (at + step[event.key] < 0 ? box : cards[at + step[event.key]])?.focus();
  else if (event.key === "/" && event.target !== box) box.select(), box.focus();
  else return;
  event.preventDefault();
};
onpopstate = followAddress;
followAddress();
