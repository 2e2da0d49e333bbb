// Edits on their way to the server. They are sent in order, again until they are saved, and after a reload.

import { post } from "./common.js";

const REFUSED = [413, 422]; // sending it again would not help

export const recall = (key, otherwise) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;

export function remember(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    sessionStorage.removeItem(key); // it is too large, and an older value would mislead
  }
}

export class Outbox {
  #batches = recall("outbox", []);
  #sending = null;
  #again = this.#batches.length > 0; // whether the first may have arrived before

  /** `listener` has `saved(sent, answer)`, `refused(sent, error)` and `delayed(error)`. */
  constructor(listener) {
    this.listener = listener;
    addEventListener("beforeunload", (event) => this.waiting && event.preventDefault());
  }

  get waiting() {
    return this.#batches.length;
  }

  add(edits) {
    this.#batches.push(edits);
    remember("outbox", this.#batches);
    return this.drained();
  }

  drained() {
    return (this.#sending ??= this.#send().finally(() => (this.#sending = null)));
  }

  async #send() {
    while (this.waiting) {
      const [sent] = this.#batches;
      const answer = await post(`api/edits?again=${this.#again}`, sent).catch((error) => error);
      this.#again = answer instanceof Error && !REFUSED.includes(answer.status);
      if (this.#again) {
        this.listener.delayed(answer);
        await new Promise((resume) => setTimeout(resume, 1000));
        continue;
      }
      this.#batches.shift();
      remember("outbox", this.#batches);
      answer instanceof Error ? this.listener.refused(sent, answer) : this.listener.saved(sent, answer);
    }
  }
}
