// Shows what the address names, and turns typing, pictures and keys into addresses.
import { $, address, clock, json, make, nameOf, plural } from "./common.js";
import { asked, go, goUnder, place } from "./place.js";
import { followPlayer } from "./player.js";
import { clearResults, showResults } from "./results.js";
import { showStart } from "./start.js";

const [box, status, sample] = [$("input[name=q]"), $("#status"), $("#sample")];
const uploads = new Map(); // the pictures that this tab has searched by
let [shown, pending] = [null, null];

const tell = (notes) => $("#notes").replaceChildren(...notes.map((textContent) => make("p", { textContent })));

function follow() {
  const search = address("", { ...asked(), under: place().under });
  if (shown !== (shown = search)) showSearch();
  followPlayer();
}

function showSearch() {
  const { q, like, image, under, tracks = "" } = place();
  const [, video, time] = like?.match(/(.*)@(.*)/s) ?? [];
  const subject = q ? `“${q}”` : video ? `${nameOf(video)} at ${clock(Number(time))}` : "your picture";
  document.title = q || (asked() ? `Like ${subject}` : "prvr search");
  box.value = q ?? "";
  const picture = video ? address("thumbnail", { video, time }) : uploads.get(image);
  sample.hidden = !picture;
  if (picture) sample.src = picture;
  Object.assign($("#under"), { hidden: !under, textContent: `Only in ${nameOf(under ?? "")}` });

  const signal = begin(asked() ? "Searching…" : "");
  const answered = ({ videos, notes, results, has_words }) => {
    $("#tracks").hidden = !(q && has_words);
    for (const chip of $("#tracks").children) chip.ariaPressed = chip.value === tracks;
    const among = under ? "" : ` among ${plural(videos, "video")}`;
    status.textContent = `${results.length ? "The best" : "There are no other"} moments ${q ? "for" : "like"} ${subject}${among}.`;
    const weak = results.length && results.every((hit) => hit.weak);
    tell([...notes, ...(weak ? ["Nothing matches this well. These are only the nearest moments."] : [])]);
  };
  (asked() ? showResults(signal, answered) : showStart(signal, tell)).catch(fail);
}

function begin(message) {
  pending?.abort();
  pending = new AbortController();
  status.textContent = message;
  $("#start").hidden = $("#tracks").hidden = true;
  clearResults();
  tell([]);
  scrollTo(0, 0);
  return pending.signal;
}

function fail(error) {
  if (error.name === "AbortError") return;
  shown = null;
  status.textContent = "";
  $("#more").textContent = $("#results li") ? error.message : "";
  tell([error.message]);
}

async function searchByPicture(file) {
  if (!file) return;
  const signal = begin("Reading the picture…");
  const { image } = await json("api/search", { top: 1 }, { method: "POST", body: file, signal });
  uploads.set(image, URL.createObjectURL(file));
  shown = null;
  go({ image, under: place().under });
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  shown = null; // the same sentence may find more by now
  go({ q: box.value.trim(), tracks: place().tracks, under: place().under });
};
$("#home").onclick = (event) => {
  event.preventDefault();
  go({});
};
$("#under").onclick = () => goUnder(null);
for (const chip of $("#tracks").children) chip.onclick = () => go({ ...place(), tracks: chip.value });
$("#by-picture").onclick = () => $("#picture").click();
$("#picture").onchange = ({ target }) => searchByPicture(target.files[0]).catch(fail).finally(() => (target.value = ""));
sample.onerror = () => (sample.hidden = true);
document.onpaste = (event) => searchByPicture(event.clipboardData.files[0]).catch(fail);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  searchByPicture(event.dataTransfer.files[0]).catch(fail);
};
document.onkeydown = (event) => {
  if ($("dialog").open || event.altKey || event.ctrlKey || event.metaKey || event.isComposing) return;
  const grid = asked() ? $("#results") : $("#examples");
  const cards = [...grid.querySelectorAll(".open")];
  const at = cards.indexOf(document.activeElement);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = at >= 0 ? { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns } : event.target === box ? { ArrowDown: 1 } : {};
  if (event.key in step) (at + step[event.key] < 0 ? box : cards[at + step[event.key]])?.focus();
  else if (event.key === "/" && event.target !== box) box.select(), box.focus();
  else return;
  event.preventDefault();
};
onpopstate = follow;
follow();
