// Plays a file that the server converts, by fetching the pieces around the playhead.
import { address, request } from "./common.js";

const AHEAD = 3;

const event = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));

/** Runs until `signal` aborts it. `waiting` is told whether the piece at the playhead is still being converted. */
export async function playPieces(player, { video, duration, piece, sound }, start, signal, waiting) {
  const source = new (window.MediaSource ?? window.ManagedMediaSource)();
  player.disableRemotePlayback = true; // or an iPhone never opens the source
  player.src = URL.createObjectURL(source);
  await event(source, "sourceopen");
  signal.throwIfAborted();
  URL.revokeObjectURL(player.src);
  const buffer = source.addSourceBuffer(`video/mp4; codecs="avc1.64001f${sound ? ",mp4a.40.2" : ""}"`);
  source.duration = duration;
  player.currentTime = start;

  const last = Math.max(0, Math.ceil(duration / piece - 1e-6) - 1);
  const playing = () => Math.min(last, Math.floor(player.currentTime / piece));
  const isBuffered = (number) => {
    const middle = (number * piece + Math.min(duration, (number + 1) * piece)) / 2;
    return Array.from(buffer.buffered, (_, at) => at).some((at) => buffer.buffered.start(at) <= middle && middle <= buffer.buffered.end(at));
  };
  const [fetching, appended] = [new Map(), new Set()];
  const fetchPiece = (number) => {
    const job = { stop: new AbortController() };
    request(address("piece", { video, number }), { signal: AbortSignal.any([signal, job.stop.signal]) })
      .then((response) => response.arrayBuffer())
      .then((bytes) => (job.bytes = bytes), (error) => (job.error = error));
    return job;
  };
  player.addEventListener("seeking", () => appended.clear(), { signal }); // the browser may have dropped them since

  while (!signal.aborted) {
    const near = Array.from({ length: AHEAD + 1 }, (_, step) => playing() + step);
    const wanted = near.filter((number) => number <= last && !appended.has(number) && !isBuffered(number));
    for (const [number, job] of fetching) if (!wanted.includes(number)) job.stop.abort(), fetching.delete(number);
    // What is awaited gets the machine to itself.
    const awaited = wanted[0] === playing();
    for (const number of wanted.slice(0, awaited ? 1 : 2)) if (!fetching.has(number)) fetching.set(number, fetchPiece(number));
    waiting(awaited);
    const { bytes, error } = fetching.get(wanted[0]) ?? {};
    if (error) throw error;
    if (bytes) {
      buffer.timestampOffset = wanted[0] * piece;
      buffer.appendBuffer(bytes);
      await event(buffer, "updateend");
      appended.add(wanted[0]);
    } else {
      if (!wanted.length && near.includes(last) && source.readyState === "open") source.endOfStream();
      await new Promise((resolve) => setTimeout(resolve, 40));
    }
  }
}
