export const $ = (selector, within = document) => within.querySelector(selector);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const nameOf = (path) => path.split(/[\\/]/).pop();
export const folderOf = (path) => path.slice(0, Math.max(0, path.length - nameOf(path).length - 1));

export function make(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

export function address(path, values) {
  const given = new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));
  return given.size ? `${path}?${given}` : path;
}

export function clock(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

/** With as many decimals as it takes to tell its ends apart. */
export function span({ start, end }) {
  const decimals = end - start >= 2 ? 0 : end - start >= 0.2 ? 1 : 2;
  return `${clock(start, decimals)}–${clock(end, decimals)}`;
}

/** `fetch`, whose errors say what went wrong in words for the reader. */
export async function request(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server has stopped. Start prvr-search serve again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server failed (${response.status}). Its terminal says why.`);
}

export async function json(path, values, options) {
  return (await request(address(path, values), options)).json();
}

export async function download(url, options) {
  const response = await request(url, options);
  const name = response.headers.get("Content-Disposition").match(/filename(?:="|\*=utf-8'')([^"]*)/)[1];
  const link = make("a", { href: URL.createObjectURL(await response.blob()), download: decodeURIComponent(name) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
