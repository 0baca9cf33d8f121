// The dialog: one video, its score curve, its other moments, and a clip whose edges can be moved.
import { isChosen, toggle } from "./chosen.js";
import { $, address, clock, download, folderOf, json, make, nameOf, span } from "./common.js";
import { drawCurve, markMoment } from "./curve.js";
import { playPieces } from "./pieces.js";
import { asked, go, goLike, goUnder, place } from "./place.js";

const [dialog, player, track, curve, state, done] = ["dialog", "video", "#track", "#track svg", "#state", "#done"].map((s) => $(s));
const SHORTEST = 0.1;
let open = null; // { video, start, end, duration, stop }

/** Show the moment that the address names, or none. */
export function followPlayer() {
  const { play: video, start, end } = place();
  open?.stop.abort();
  open = null;
  player.onerror = player.onloadedmetadata = null;
  player.removeAttribute("src");
  player.load();
  if (!video) return dialog.close();
  const moment = (open = { video, start: Number(start) || 0, end: Number(end) || Infinity, stop: new AbortController() });
  $("#playing").textContent = nameOf(video);
  $("#place").textContent = folderOf(video);
  $("#others").replaceChildren();
  state.textContent = done.textContent = "";
  drawCurve(curve, [], 1);
  showTools(false);
  if (!dialog.open) dialog.showModal();
  load(moment).catch((error) => moment === open && (state.textContent = error.message));
}

function showTools(shown) {
  for (const tool of [track, $(".axis"), $("#cutting")]) tool.hidden = !shown;
}

async function load(moment) {
  const { video, stop: { signal } } = moment;
  const way = await json("api/playing", { video }, { signal });
  signal.throwIfAborted();
  moment.duration = way.duration;
  $("#length").textContent = clock(way.duration, way.duration < 2 ? 1 : 0);
  showTools(true);
  select(moment);
  if (asked()) showScores(moment).catch((error) => moment === open && (done.textContent = error.message));

  let start = moment.start;
  const failure = () => new Promise((resolve) => (player.onerror = resolve));
  if (way.as_it_is) {
    player.src = `${address("video", { video })}#t=${start}`;
    player.play().catch(() => {});
    // A browser that knows the sound's codec but not the picture's plays without an error.
    const blind = new Promise((resolve) => (player.onloadedmetadata = () => player.videoWidth || resolve()));
    await Promise.race([failure(), blind]);
    start = player.readyState ? player.currentTime : start;
  }
  const waiting = (awaited) => (state.textContent = awaited ? "Converting this part for your browser…" : "");
  const playing = playPieces(player, { ...way, video }, start, signal, waiting);
  player.play().catch(() => {});
  await Promise.race([playing, failure().then(() => Promise.reject(new Error("This browser cannot play H.264 video.")))]);
}

async function showScores({ video, duration, stop: { signal } }) {
  const { timeline, results } = await json("api/moments", { video, ...asked() }, { signal });
  drawCurve(curve, timeline, duration);
  const chips = results.map((hit) => {
    const chip = make("button", { className: "chip", textContent: span(hit) + (hit.weak ? " · weak" : ""), value: hit.start });
    chip.title = hit.text ?? `Score ${hit.score.toFixed(3)}`;
    chip.onclick = () => {
      select(hit);
      player.currentTime = hit.start;
    };
    return chip;
  });
  $("#others").replaceChildren(make("span", { className: "faint", textContent: chips.length ? "Best moments here" : "" }), ...chips);
  select(open);
}

function select({ start, end }) {
  open.start = Math.max(0, Math.min(start, open.duration - SHORTEST));
  open.end = Math.min(open.duration, Math.max(end, open.start + SHORTEST));
  markMoment(curve, open, open.duration);
  for (const edge of ["start", "end"]) {
    $(`.edge[data-edge=${edge}]`).style.left = `${(100 * open[edge]) / open.duration}%`;
    $(`input[data-edge=${edge}]`).value = clock(open[edge], 1);
  }
  for (const chip of $("#others").querySelectorAll("button")) chip.ariaPressed = Number(chip.value) === open.start;
  $("#choose").textContent = isChosen(open) ? "Chosen ✓" : "Choose";
}

/** One edge pushes the other before it. */
function moveEdge(edge, time) {
  if (Number.isNaN(time)) return select(open);
  select(edge === "start" ? { ...open, start: time } : { start: Math.min(open.start, time - SHORTEST), end: time });
}

function timeAt(event) {
  const { left, width } = track.getBoundingClientRect();
  return open.duration * Math.max(0, Math.min(1, (event.clientX - left) / width));
}

function close() {
  const { play, start, end, ...rest } = place();
  if (!play) return;
  if (history.state?.fromResults) return history.back();
  go(rest);
}

curve.onclick = (event) => (player.currentTime = timeAt(event));
player.ontimeupdate = () => {
  for (const x of ["x1", "x2"]) $("line", curve).setAttribute(x, (100 * player.currentTime) / (open?.duration || 1));
};
for (const handle of track.querySelectorAll(".edge")) {
  const { edge } = handle.dataset;
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => handle.hasPointerCapture(event.pointerId) && moveEdge(edge, timeAt(event));
  handle.onpointerup = () => (player.currentTime = open[edge]);
  handle.onkeydown = ({ key, altKey }) => altKey || moveEdge(edge, open[edge] + { ArrowLeft: -0.5, ArrowRight: 0.5 }[key]);
  $(`.time button[data-edge=${edge}]`).onclick = () => moveEdge(edge, player.currentTime);
  $(`input[data-edge=${edge}]`).onchange = ({ target }) =>
    moveEdge(edge, target.value.replace(",", ".").split(":").reduce((sum, part) => 60 * sum + parseFloat(part), 0));
}

const edges = () => ({ start: Number(open.start.toFixed(3)), end: Number(open.end.toFixed(3)) });

$("#save").onclick = async ({ target }) => {
  [target.disabled, done.textContent] = [true, "Cutting the clip…"];
  const saving = download(address("clip", { video: open.video, ...edges() }));
  done.textContent = await saving.then(() => "The clip is in your downloads.", (error) => error.message);
  target.disabled = false;
};
$("#copy").onclick = async () => {
  const link = new URL(address(location.pathname, { ...asked(), image: null, play: open.video, ...edges() }), location).href;
  // Browsers give the clipboard only to localhost and to HTTPS.
  done.textContent = await (navigator.clipboard?.writeText(link) ?? Promise.reject()).then(() => "The link is copied.", () => `Copy this link: ${link}`);
};
$("#choose").onclick = () => {
  toggle(open);
  select(open);
};
$("#similar").onclick = () => goLike(open.video, Math.min(player.currentTime, open.duration));
$("#inside").onclick = () => goUnder(open.video);
$("#close").onclick = () => dialog.close();
dialog.onclose = () => {
  if (dialog.open) return;
  open?.stop.abort();
  player.pause();
  close();
};
