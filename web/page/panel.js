// What the image's and the volume's half of the page share: a file, code, and a result.

// A longer run shows that it is under way, and can be stopped.
const PATIENCE_MS = 400;

export class Panel {
  #python = null;
  #isLoaded = false;
  #isBusy = false;
  #isStale = false;
  #file = null;
  // A file that has not been read yet, or null for the built-in data.
  #offered = undefined;

  /** `view` has the worker's two requests, `code()`, `showInput(reply)` and `showResult(reply)`. */
  constructor(section, view, restart) {
    this.section = section;
    this.view = view;
    this.part = (name) => section.querySelector(`.${name}`);

    const [code, file] = ["code", "file"].map(this.part);
    code.value = view.code();
    this.part("run").onclick = () => this.refresh();
    this.part("stop").onclick = restart;
    this.part("built-in").onclick = () => this.#offer(null);
    code.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.refresh();
    };
    file.onchange = () => {
      if (file.files.length) this.#offer(file.files[0]);
      file.value = "";
    };
    section.ondragover = () => section.classList.add("is-target");
    section.ondragleave = () => section.classList.remove("is-target");
    section.ondrop = ({ dataTransfer }) => {
      section.classList.remove("is-target");
      if (dataTransfer.files.length) this.#offer(dataTransfer.files[0]);
    };
    this.part("settings").oninput = (event) => {
      try {
        code.value = view.code(event.target);
        this.#complain("settings");
        this.refresh();
      } catch (error) {
        this.#complain("settings", `${error.message} Until that is mended, settings have no effect.`);
      }
    };
  }

  /** A new Python has none of the data of the last. */
  connect(python) {
    this.#python = python;
    this.#isLoaded = false;
  }

  /** Runs the code that is shown. Changes during a run lead to one more, not to a backlog. */
  async refresh() {
    this.#isStale = true;
    if (this.#isBusy || !this.#python) return;
    this.#isBusy = true;
    this.section.ariaBusy = "true";
    const timer = setTimeout(() => (this.part("working").hidden = false), PATIENCE_MS);
    while (this.#isStale) {
      this.#isStale = false;
      const { error = "", isStopped } = await this.#update(this.#python);
      this.#complain("code", error);
      if (isStopped) break;
    }
    clearTimeout(timer);
    if (this.part("working").contains(document.activeElement)) this.part("run").focus();
    this.part("working").hidden = true;
    this.section.ariaBusy = "false";
    this.#isBusy = false;
  }

  /** Each message stands beside its cause, and stays until that changes. */
  #complain(cause, message = "") {
    const place = this.part(`of-${cause}`);
    if (place.textContent === message) return;
    place.textContent = message;
    if (message && this.section.contains(document.activeElement)) {
      place.scrollIntoView({ block: "nearest" });
    }
  }

  #offer(file) {
    this.#offered = file;
    this.refresh();
  }

  async #load(python, file) {
    const input = await python.ask(this.view.load, file);
    if (input.isStopped) return input;
    if (this.#offered === file) this.#offered = undefined;
    const name = file?.name ?? this.view.builtIn;
    this.#complain("file", input.error && `${name} can't be used. ${input.error}`);
    if (!input.error) {
      [this.#file, this.#isLoaded] = [file, true];
      this.part("source").textContent = name;
      this.part("built-in").hidden = !file;
      this.view.showInput(input);
    }
    return input;
  }

  async #update(python) {
    if (!this.#isLoaded) {
      const input = await this.#load(python, this.#file);
      if (input.isStopped) return input;
    }
    if (this.#offered !== undefined) {
      const input = await this.#load(python, this.#offered);
      if (input.isStopped) return input;
    }
    if (!this.#isLoaded) return {};
    const reply = await python.ask(this.view.run, this.part("code").value);
    this.section.classList.toggle("is-outdated", Boolean(reply.error));
    this.part("printed").textContent = reply.printed ?? "";
    if (!reply.error) {
      this.view.showResult(reply);
      this.#showFigures(reply);
    }
    return reply;
  }

  #showFigures({ milliseconds, difference, compared }) {
    this.part("time").textContent = `${Math.round(milliseconds).toLocaleString("en")} ms`;
    const isCompared = difference !== undefined;
    this.part("difference").textContent = isCompared ? difference && difference.toExponential(1) : "–";
    this.part("compared").textContent = isCompared
      ? `the largest over ${compared.toLocaleString("en")} values, relative to their peak. ` +
        "NumPy goes by the variables kernel, mode, stride and bias."
      : "Comparing needs the variables kernel and mode, and a finite result of their shape.";
  }
}

export function paint(canvas, rgba, height, width) {
  Object.assign(canvas, { width, height });
  const pixels = new Uint8ClampedArray(rgba.buffer, rgba.byteOffset, rgba.length);
  canvas.getContext("2d").putImageData(new ImageData(pixels, width, height), 0, 0);
}
