// The page's end of the worker. Requests take turns, and a worker that has ended is replaced.

// A download is called stuck when nothing has arrived for so long.
const STUCK_MS = 20_000;
const STOPPED = { error: "Stopped.", isStopped: true };

export async function whatIsMissing() {
  if (!isSecureContext) return "WebGPU needs this page to come over HTTPS, or from localhost.";
  if (!navigator.gpu) return "This browser has no WebGPU. Try a current Chrome or Edge.";
  if (!WebAssembly.Suspending) {
    return (
      "This browser has no JavaScript Promise Integration (JSPI), which Python needs to wait " +
      "for the GPU. Try a current Chrome or Edge."
    );
  }
  if (!(await navigator.gpu.requestAdapter())) {
    return "This browser's WebGPU found no adapter. Check that graphics acceleration is on.";
  }
}

export class Python {
  #missing;
  #status;
  #worker = null;
  #queue = Promise.resolve();
  #settle = () => {};
  #whyRestarted = "";
  #firstStart = Promise.withResolvers();

  /** Resolves to the adapter, once Python has started for the first time. */
  started = this.#firstStart.promise;

  /** How often the visitor has pressed Stop, which also ends waiting runs. Files still load. */
  stops = 0;

  /** With a `missing` feature, that is the error of every request. */
  constructor(missing, status) {
    [this.#missing, this.#status] = [missing, status];
  }

  /** Starts Python ahead of its first request, unless it runs already. */
  warmUp() {
    this.#inTurn(() => this.#start());
  }

  /**
   * Resolves to the reply, which has an `error` if the request failed or `isStopped`. A request that
   * `canBeAsked` to stop does so at its next report of progress, and Python keeps all that it holds.
   */
  ask(request, argument, { text, control, onPrint, isRun, canBeAsked }) {
    const { stops } = this;
    return this.#inTurn(async () => {
      if (isRun && stops !== this.stops) return STOPPED;
      this.#status.follow(control);
      const failure = await this.#start();
      if (failure) return failure;
      const reply = await this.#send({ request, argument }, text, { onPrint, canBeAsked });
      this.#status.hide();
      if (!this.#worker) {
        this.#whyRestarted = `${reply.isStopped ? "Stopped" : "That failed"}, so Python starts again. `;
        this.warmUp();
      }
      return reply;
    });
  }

  #inTurn(work) {
    return (this.#queue = this.#queue.then(work));
  }

  /** Returns a reply only if it fails. */
  async #start() {
    if (this.#missing) return { error: this.#missing };
    while (!this.#worker) {
      this.#worker = new Worker("worker.js", { type: "module" });
      this.#worker.onerror = () => this.#end({ error: "Python could not be loaded." });
      const reply = await this.#send({ request: "start" }, "Loading Python and NumPy…");
      if (reply.isStopped) continue;
      if (reply.error) {
        this.#end(reply);
        this.#status.show(reply.error, {
          action: ["Try again", () => this.warmUp()],
          isError: true,
        });
        return reply;
      }
      this.#whyRestarted = "";
      this.#firstStart.resolve(reply);
      this.#status.hide();
    }
  }

  async #send(message, ownText, { onPrint, canBeAsked } = {}) {
    const isStart = message.request === "start";
    // Nothing short of a new worker ends a loop in Python, or a download of Pyodide's.
    const stop = () => {
      if (!isStart) this.stops += 1;
      this.#end(STOPPED);
    };
    const askToStop = () => {
      this.stops += 1;
      this.#worker.postMessage({ request: "stop" });
      isStopping = true;
      enter();
    };
    let stage, timer, isStopping;
    const enter = (text = ownText, isDownload = false) => {
      stage = [text, isDownload];
      const action = isStart ? null : ["Stop", canBeAsked && !isDownload ? askToStop : stop];
      if (isStopping) this.#status.show("Stopping…", { action: ["Stop at once", stop] });
      else this.#status.show(this.#whyRestarted + text, { action });
      clearTimeout(timer);
      if (isDownload) timer = setTimeout(callStuck, STUCK_MS);
    };
    const callStuck = () => {
      const text = `A download seems stuck: nothing has arrived for ${STUCK_MS / 1000} seconds.`;
      this.#status.show(text, { action: [isStart ? "Try again" : "Stop", stop], isError: true });
    };
    const listeners = {
      stage: enter,
      arrived: () => stage[1] && enter(...stage),
      steps: (...steps) => isStopping || this.#status.count(...steps),
      print: (text) => onPrint?.(text),
      reply: (reply) => this.#settle(reply),
      crash: (error) => this.#end({ error }),
    };
    enter(ownText, isStart);
    this.#worker.onmessage = ({ data: [kind, ...values] }) => listeners[kind](...values);
    this.#worker.postMessage(message);
    const reply = await new Promise((settle) => (this.#settle = settle));
    clearTimeout(timer);
    if (this.#worker) this.#worker.onmessage = null;
    return reply;
  }

  #end(reply) {
    this.#worker?.terminate();
    this.#worker = null;
    this.#settle(reply);
  }
}
