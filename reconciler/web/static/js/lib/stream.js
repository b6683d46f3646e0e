// Follows a stream of the API, and reconnects until its signal aborts.

import { ApiError, UNREACHABLE, failure, open } from "./api.js";
import { sleep, untilVisible } from "./waiting.js";

const SILENCE = 20_000; // the server sends something every 5 s
const LONGEST_PAUSE = 5000;

/** `onConnect` comes before the first message of each connection, and `onError` after its last. */
export async function follow(path, { signal, onConnect, onMessage, onError }) {
  let pause = 0;
  while (!signal.aborted) {
    try {
      await connect(path, signal, onConnect, (message) => {
        pause = 0;
        onMessage(message);
      });
    } catch (error) {
      if (signal.aborted) return;
      if (!document.hidden) onError(error instanceof ApiError ? error : failure(UNREACHABLE));
    }
    pause = Math.min(pause * 2 || 300, LONGEST_PAUSE);
    await sleep(pause * (0.5 + Math.random() / 2), signal);
    await untilVisible(signal);
  }
}

/** One connection, for a stream that cannot be resumed. Its end throws ApiError. */
export async function readOnce(path, signal, onMessage) {
  await connect(path, signal, null, onMessage).catch((error) => {
    throw error instanceof ApiError ? error : failure(UNREACHABLE);
  });
  throw new ApiError({ status: 0, error: "stopped while this tab was hidden" });
}

async function connect(path, signal, onConnect, onMessage) {
  const connection = new AbortController();
  const close = () => connection.abort();
  let watchdog = setTimeout(close, SILENCE);
  try {
    const reply = await open(`stream/${path}`, { signal: AbortSignal.any([signal, connection.signal]) });
    onConnect?.();
    for await (const message of messagesOf(reply)) {
      if (message.type === "problem") throw failure(message);
      clearTimeout(watchdog);
      watchdog = setTimeout(close, SILENCE);
      if (message.type !== "heartbeat") onMessage(message);
      else if (document.hidden) return; // a browser opens only six connections to a host, for all of its tabs
    }
    throw failure(UNREACHABLE);
  } finally {
    clearTimeout(watchdog);
    close();
  }
}

async function* messagesOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
