// The moments that are chosen for export. They last through other searches and reloads, for as long as the tab.
import { $, address, download, plural } from "./common.js";
import { asked } from "./place.js";

const tray = $("#tray");
const chosen = new Map(JSON.parse(sessionStorage.chosen ?? "[]"));

export const keyOf = ({ video, start, end }) => `${start.toFixed(3)} ${end.toFixed(3)} ${video}`;
export const isChosen = (moment) => chosen.has(keyOf(moment));

export function toggle({ video, start, end }) {
  const moment = { video, start, end, query: asked()?.q ?? "" };
  chosen.delete(keyOf(moment)) || chosen.set(keyOf(moment), moment);
  show();
}

function show() {
  sessionStorage.chosen = JSON.stringify([...chosen]);
  tray.hidden = !chosen.size;
  $("b", tray).textContent = `${plural(chosen.size, "moment")} chosen`;
  $("p", tray).textContent = "";
  for (const box of document.querySelectorAll("#results input")) box.checked = chosen.has(box.value);
}

for (const button of tray.querySelectorAll("[data-format]")) {
  button.onclick = () =>
    download(address("api/export", button.dataset), { method: "POST", body: JSON.stringify([...chosen.values()]) }).catch(
      (error) => ($("p", tray).textContent = error.message),
    );
}
$("#clear").onclick = () => {
  chosen.clear();
  show();
};
show();
