// What the two filters share: a file, settings, the code that they stand for, and a result.

import { Editor } from "./editor.js";
import { stemOf } from "./names.js";
import { fetchFile, save, Section, Source } from "./section.js";

const PLACE_OF_CODE = /^result = \w+ {2}# The page puts its code here\.\r?\n/m;

/**
 * A subclass has `code(changed)`, `showInput(reply)`, `showResult(reply)`, which gets null when
 * there is none, and `file()`, which resolves to the result's suffix and contents.
 */
export class FilterSection extends Section {
  #builtIn;
  #editor;
  #source;
  #wantsRun = false;
  #codeOfResult = null;

  constructor(element, python, builtIn, presets) {
    super(element, python);
    this.#builtIn = builtIn;
    this.part("preset").append(...presets.map((name) => new Option(name)));
    this.#source = new Source(this, "input", (files) => this.drop(files));
    this.#editor = new Editor(this, this.code(), {
      run: () => this.#run(),
      onChange: () => this.#dimIfOutdated(),
    });
    this.part("run").onclick = () => this.#run();
    this.part("built-in").onclick = () => {
      this.part("file").focus();
      this.drop([]);
    };
    this.part("save").onclick = () => this.#saving(() => this.#saveResult());
    this.part("script").onclick = () => this.#saving(() => this.#saveScript());
    this.part("settings").oninput = (event) => {
      try {
        this.#editor.rewrite(this.code(event.target));
        this.complain(this.part("of-settings"));
        this.#run();
      } catch (error) {
        const message = `${error.message} Until that is mended, settings have no effect.`;
        this.complain(this.part("of-settings"), message);
      }
    };
  }

  /** An edit from an earlier visit waits to be run, since it may be why the visitor reloaded. */
  begin() {
    if (!this.#editor.isRestored) return this.#run();
    this.part("printed").textContent = "Your edit is back. Run it when you like.";
    return this.#loadSomething();
  }

  drop(files) {
    const first = files.slice(0, 1);
    this.#source.offer(first, this.faultOf?.(first));
  }

  #run() {
    this.#wantsRun = true;
    return this.#loadSomething();
  }

  #loadSomething() {
    if (!this.#source.id && !this.#source.offered) this.#source.offer([]);
    return this.refresh();
  }

  async update() {
    const [kind, source] = [this.element.id, this.#source];
    const isChosen = source.id > 0 || source.offered?.length > 0;
    const input = source.offered && (await source.load(`${kind}.load`, { builtIn: this.#builtIn }));
    if (input && !input.error) {
      this.#wantsRun ||= isChosen;
      this.part("built-in").hidden = !source.files.length;
      this.#show(null);
      this.showInput(input);
    }
    if (!this.#wantsRun || !source.id || source.offered) return;
    this.#wantsRun = false;
    const argument = { source: { id: source.id, files: source.files }, code: this.#editor.code };
    const reply = await this.run(`${kind}.run`, argument, `Filtering the ${kind}…`);
    if (reply.isStopped) this.#wantsRun = false;
    if (reply.error) return;
    this.#codeOfResult = argument.code;
    this.#dimIfOutdated();
    this.#show(reply);
  }

  #dimIfOutdated() {
    this.element.classList.toggle("is-outdated", this.#editor.code !== this.#codeOfResult);
  }

  #show(reply) {
    this.showResult(reply);
    const { milliseconds, difference, compared } = reply ?? {};
    this.part("save").disabled = !reply;
    this.part("time").textContent = reply
      ? `${Math.round(milliseconds).toLocaleString("en")} ms`
      : "–";
    this.part("difference").textContent = compared
      ? difference && difference.toExponential(1)
      : "–";
    this.part("compared").textContent = compared
      ? `the largest over ${compared.toLocaleString("en")} values, relative to their peak. ` +
        "NumPy goes by the variables kernel, mode, stride and bias."
      : "Comparing needs the variables kernel and mode, and a finite result of their shape.";
  }

  #saving(work) {
    work().catch((error) =>
      this.complain(this.part("of-run"), `Nothing was saved. ${error.message}`),
    );
  }

  async #saveResult() {
    const [file] = this.#source.files;
    const [suffix, blob] = await this.file();
    save(`${file ? stemOf(file) : this.element.id}_filtered${suffix}`, blob);
  }

  async #saveScript() {
    const file = await fetchFile(`scripts/filter_${this.element.id}.py`);
    const script = (await file.text()).replace(
      PLACE_OF_CODE,
      () => `${this.#editor.code.trimEnd()}\n`,
    );
    save(file.name, new Blob([script]));
  }
}
