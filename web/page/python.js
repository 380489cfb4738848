// The page's end of the worker.

export class Python {
  #worker = new Worker("worker.js", { type: "module" });
  #queue = Promise.resolve();
  #settle = () => {};
  #failure = null;

  constructor(onProgress) {
    this.#worker.onmessage = ({ data }) =>
      data.progress ? onProgress(data.progress) : this.#settle(data.reply);
    this.#worker.onerror = () => this.stop("Python could not be loaded. Reload the page.");
  }

  /** Resolves to the reply, which has an `error` if the request failed. */
  ask(request, argument) {
    const send = (settle) => {
      if (this.#failure) return settle(this.#failure);
      this.#settle = settle;
      this.#worker.postMessage({ request, argument });
    };
    return (this.#queue = this.#queue.then(() => new Promise(send)));
  }

  /** Fails the request under way, and all after it, with this message. */
  stop(error) {
    this.#worker.terminate();
    this.#failure = { error, isStopped: true };
    this.#settle(this.#failure);
  }
}
