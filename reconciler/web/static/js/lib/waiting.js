// Promises that also resolve when their signal aborts.

export function nextEvent(target, type, signal) {
  return new Promise((resolve) => {
    const done = new AbortController();
    const finish = () => resolve(done.abort());
    if (signal.aborted) finish();
    target.addEventListener(type, finish, { signal: done.signal });
    signal.addEventListener("abort", finish, { signal: done.signal });
  });
}

export function sleep(milliseconds, signal) {
  const timer = new EventTarget();
  setTimeout(() => timer.dispatchEvent(new Event("due")), milliseconds);
  return nextEvent(timer, "due", signal);
}

export async function untilVisible(signal) {
  while (document.hidden && !signal.aborted) await nextEvent(document, "visibilitychange", signal);
}
