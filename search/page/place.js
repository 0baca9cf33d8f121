// The address holds the search (q and tracks, like or image, and under) and the moment that is playing (play, start and end).
import { address } from "./common.js";

export const place = () => Object.fromEntries(new URLSearchParams(location.search));

export function asked() {
  const { q, like, image, tracks } = place();
  return q ? { q, tracks } : like || image ? { like, image } : null;
}

export function go(values, state = null) {
  const url = address(location.pathname, values);
  history[url === location.pathname + location.search ? "replaceState" : "pushState"](state, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const goLike = (video, time) => go({ like: `${video}@${time.toFixed(2)}` });
export const goUnder = (under) => go({ ...asked(), under });
