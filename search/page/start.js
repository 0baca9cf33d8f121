// The first screen: what is in the library, and sentences to try. It follows the library while that is indexed.
import { $, address, json, make, plural } from "./common.js";
import { go, goUnder, place } from "./place.js";

const REFRESH_MS = 10_000;
let shown;

function length(hours) {
  if (hours >= 1.5) return `${hours.toLocaleString("en", { maximumFractionDigits: 1 })} hours`;
  return hours >= 0.025 ? `${Math.round(60 * hours)} minutes` : plural(Math.round(3600 * hours), "second");
}

/** Runs until `signal` aborts it. `tell` gets what the reader should know. */
export async function showStart(signal, tell) {
  while (!signal.aborted) {
    const library = await json("api/library", {}, { signal });
    if (shown !== (shown = JSON.stringify(library))) draw(library);
    $("#start").hidden = false;
    tell(troubles(library));
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

function draw({ videos, hours, model, roots, examples }) {
  $("#start h1").textContent = `Find a moment in ${plural(videos, "video")}`;
  $("#model").textContent = `${hours ? `${length(hours)} of footage, indexed` : "Indexed"} by ${model}.`;
  $("#roots").replaceChildren(
    ...roots.map(({ root, videos }) =>
      make("button", { className: "chip", textContent: `${root} · ${plural(videos, "video")}`, title: "Search only here", onclick: () => goUnder(root) }),
    ),
  );
  $("#start h2").hidden = !examples.length;
  $("#examples").replaceChildren(
    ...examples.map(({ text, video, time }) => {
      const item = $("#example").content.cloneNode(true);
      Object.assign($("img", item), { src: address("thumbnail", { video, time }), onerror: ({ target }) => target.remove() });
      $(".text", item).textContent = text;
      $("button", item).onclick = () => go({ q: text, under: place().under });
      return item;
    }),
  );
}

function troubles({ roots, away = [], unreadable = {}, unfinished = [] }) {
  const kinds = { "away or excluded": away, unreadable: Object.keys(unreadable), "only partly indexed": unfinished };
  const counts = Object.entries(kinds).filter(([, files]) => files.length).map(([kind, files]) => `${plural(files.length, "video")} ${kind}`);
  return [
    ...roots.filter(({ mounted }) => !mounted).map(({ root }) => `${root} is not mounted. Its videos can be found, but not played.`),
    ...(counts.length ? [`The library has ${counts.join(", ")}. prvr-search info lists them.`] : []),
  ];
}
