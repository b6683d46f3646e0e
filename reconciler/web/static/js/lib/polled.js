// An answer of the API that is asked for again while it is in view: on news, and after a while without any.

import { request } from "./api.js";
import { nextEvent, sleep, untilVisible } from "./waiting.js";

const LEAST_PAUSE = 500;

export class Polled {
  value = null;
  error = null;
  askedAt = null; // the state in which `value` was asked for
  #state = null;
  #news = new EventTarget();
  #outdated = false;
  #running = null;

  constructor(path, every, onChange) {
    Object.assign(this, { path, every, onChange });
  }

  start() {
    if (this.#running) return;
    this.#running = new AbortController();
    this.#run(this.#running.signal);
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
  }

  /** `state` is what the answer depends on. When it changes, the value is old until the next has come. */
  dependOn(state) {
    if (JSON.stringify(state) === JSON.stringify(this.#state)) return;
    this.#state = state;
    this.reload();
  }

  get isOld() {
    return this.value !== null && this.askedAt !== this.#state;
  }

  reload() {
    this.#outdated = true;
    this.#news.dispatchEvent(new Event("news"));
  }

  async #run(signal) {
    while (!signal.aborted) {
      const began = performance.now();
      this.#outdated = false;
      const askedAt = this.#state;
      const outcome = await request(this.path, { signal }).then(
        (value) => ({ value, askedAt, error: null }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      Object.assign(this, outcome);
      this.onChange();
      await sleep(Math.max(LEAST_PAUSE, 2 * (performance.now() - began)), signal); // a slow answer is a costly one
      if (!this.#outdated) await this.#untilDue(signal);
      await untilVisible(signal);
    }
  }

  async #untilDue(signal) {
    const timer = setTimeout(() => this.reload(), this.every);
    await nextEvent(this.#news, "news", signal);
    clearTimeout(timer);
  }
}
