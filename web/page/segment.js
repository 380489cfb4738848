// Segment a scan: a model and a scan go in, and labels come out, to be seen, measured and saved.

import { commandFor } from "./command.js";
import { Findings } from "./findings.js";
import { Model } from "./model.js";
import { nameOf, titleOf } from "./names.js";
import { Saves } from "./saves.js";
import { Scan } from "./scan.js";
import { fetchFile, Section } from "./section.js";

const SAMPLE_FILES = ["sample/model.onnx", "sample/t1_crop.nii.gz"];
// How the sample's network was trained, which holds for any scan that is opened after it.
const SAMPLE = {
  about:
    "A network that takes a T1-weighted MRI of the head, at 1 × 1 × 1 mm. " +
    "It finds 2 labels: white matter and grey matter.",
  settings: { scale: "minmax", orient: "LIA", spacing: "1", names: "white matter, grey matter" },
};
const BUSY = "A segmentation is under way. Stop it, or wait for it.";
const UNSCALED =
  "Choose the scaling that the model was trained with. A wrong one gives labels that only look right.";

export class SegmentSection extends Section {
  #findings = new Findings(this);
  #saves = new Saves(this);
  #scan = new Scan(this, {
    pick: (files) => this.#pick(files, "scan"),
    onChange: () => this.#showCommand(),
  });
  #model = new Model(this, {
    pick: (files) => this.#pick(files, "model"),
    onChange: (control) => this.#onSetting(control),
  });
  #sources = { model: this.#model.source, scan: this.#scan.source };
  #unsorted = [];
  #sampleModel = null;
  // Python's reply, with the `command` and the `names` that it was for.
  #result = null;
  #wantsRun = false;
  #stopsWhenAsked = 0;
  #isRunning = false;

  constructor(element, python) {
    super(element, python);
    this.part("run").onclick = () => {
      [this.#wantsRun, this.#stopsWhenAsked] = [!this.#isRunning, this.stops];
      this.refresh();
    };
    this.part("sample")?.addEventListener("click", () => this.#trySample());
    // A run that was asked for before was meant for another series.
    this.part("series").addEventListener("input", () => (this.#wantsRun = false));
    addEventListener("beforeunload", (event) => {
      if (this.#isRunning || !this.#saves.areAllSaved) event.preventDefault();
    });
  }

  drop(files, target) {
    this.#pick(files, target?.closest(".model, .tasks") ? "model" : "scan");
  }

  /** Files are told apart by their contents, and `meantFor` decides only where those do not. */
  #pick(files, meantFor) {
    this.#wantsRun = false; // A run that was asked for before was meant for other files.
    if (this.#isRunning) return this.#sources[meantFor].offer(files, BUSY);
    this.#unsorted.push({ files, meantFor });
    this.refresh();
  }

  async #trySample() {
    const button = this.part("sample");
    const title = button.textContent;
    if (button.ariaDisabled === "true") return;
    Object.assign(button, { ariaDisabled: "true", textContent: "Fetching it…" });
    this.#stopsWhenAsked = this.stops;
    try {
      const files = await Promise.all(SAMPLE_FILES.map(fetchFile));
      [this.#sampleModel] = files;
      this.drop(files);
      this.#wantsRun = !this.#isRunning;
    } catch (error) {
      this.showError({ error: error.message });
    }
    Object.assign(button, { ariaDisabled: "false", textContent: title });
  }

  async update() {
    const isOpen = await this.#openWhatIsOffered();
    if (!isOpen || this.#stopsWhenAsked !== this.stops) this.#wantsRun = false;
    const { model, scan } = this.#sources;
    if (this.#unsorted.length || model.offered || scan.offered) return void this.refresh();
    const wantsRun = this.#wantsRun;
    this.#wantsRun = false;
    await (wantsRun ? this.#segment() : this.#rename());
  }

  /** Returns whether nothing was refused. */
  async #openWhatIsOffered() {
    const errors = [];
    if (this.#unsorted.length) errors.push(await this.#sort(this.#unsorted.shift()));
    if (this.#scan.source.offered) errors.push(this.#startAfreshUnless(await this.#scan.load()));
    if (this.#model.source.offered) errors.push(this.#startAfreshUnless(await this.#loadModel()));
    return !errors.some(Boolean);
  }

  /** Offers each file as the model or the scan. Returns any error. */
  async #sort({ files, meantFor }) {
    const reply = await this.ask("sort", { files, meantFor }, `Reading ${titleOf(files)}…`);
    if (reply.error) this.#sources[meantFor].offer(files, reply.error);
    const [model, scan, dicom] = [reply.model, reply.scan, reply.dicom].map((paths) => {
      const own = new Set(paths);
      return paths && files.filter((file) => own.has(nameOf(file)));
    });
    if (model) this.#model.source.offer(model);
    return scan || dicom ? this.#scan.offer(scan ?? dicom, !scan) : reply.error;
  }

  #loadModel() {
    return this.#model.load(this.#model.source.offered[0] === this.#sampleModel ? SAMPLE : {});
  }

  /** Puts away the last result, once a new model or scan has opened without an `error`. */
  #startAfreshUnless(error) {
    if (error) return error;
    this.#result = null;
    this.#saves.setAside();
    this.part("printed").textContent = "";
    this.showError({});
    this.#scan.askForChannels(this.#model.channels);
    this.#showCommand();
    this.#findings.show(this.#scan.views, null);
  }

  #onSetting(control) {
    if (control.ariaInvalid) this.showError({});
    if (control.matches(".folder")) this.#scan.askForChannels(this.#model.channels);
    if (control.matches(".names")) this.refresh();
    this.#showCommand();
  }

  async #segment() {
    const fault = this.#fault();
    this.showError(fault ?? {});
    if (fault) return;
    const [command, names] = [this.#command(), this.#model.setting("names")];
    const { id, kind, files } = this.#model.found;
    const job = { command, names, model: { id, kind, files }, scan: this.#scan.request };
    job.series = this.#scan.words.series;
    this.#isRunning = this.#scan.isLocked = true;
    const reply = await this.run("segment", job, "Segmenting…", { canBeAsked: true });
    this.#isRunning = this.#scan.isLocked = false;
    for (const source of Object.values(this.#sources)) source.withdraw(BUSY);
    if (!reply.error) this.#keep({ ...reply, command, names });
    this.#showCommand();
    if (reply.error) return;
    this.#findings.show(this.#scan.views, this.#result);
    this.bringIntoView(this.part("stage"));
  }

  /** Has Python name the labels anew, in the table and in the files, if the visitor has. */
  async #rename() {
    const [result, names] = [this.#result, this.#model.setting("names")];
    if (!result || result.names === names) return;
    const reply = await this.ask("rename", { names }, "Naming the labels…");
    if (reply.error) return this.showError(reply);
    this.#keep({ ...result, ...reply, warnings: result.warnings, names });
    this.#findings.list(this.#result);
  }

  #keep(result) {
    this.#saves.offer(result, result.command);
    this.#result = { ...result, files: null };
  }

  /** Returns the `error` that keeps a run from starting, and any `control` that mends it. */
  #fault() {
    const [model, scan] = [this.#model, this.#scan];
    if (!model.found) return { error: "Open a model first." };
    if (!scan.source.id) return { error: "Open a scan first." };
    if (!scan.views.length) return { error: "Choose one of the series.", control: "series" };
    const unfit = scan.whyUnfit(model.channels);
    if (unfit) return { error: unfit, control: "scan .file" };
    if (!scan.words) return { error: "Give each channel a file of its own." };
    if (model.fault) return model.fault;
    const needsScale = model.found.kind === "onnx" && !/\.npy$/i.test(scan.words.inputs[0]);
    const hasScale = model.setting("scale") || model.setting("more").includes("--scale");
    return needsScale && !hasScale ? { error: UNSCALED, control: "scale" } : null;
  }

  /** The message goes beside its `control`, if that is in view, and else below the buttons. */
  showError({ error, control }) {
    const [message, input] = [this.part("of-run"), control && this.part(control)];
    for (const each of this.element.querySelectorAll("[aria-invalid]")) each.ariaInvalid = null;
    const isShown = input?.checkVisibility();
    if (isShown) input.ariaInvalid = "true";
    if (isShown) (input.closest(".row") ?? input.closest("label")).after(message);
    else this.part("outdated").before(message);
    this.complain(message, error);
  }

  #command() {
    const [model, scan] = [this.#model.found, this.#scan.words];
    return model && scan && commandFor(model, scan, (name) => this.#model.setting(name));
  }

  #showCommand() {
    const command = this.#command();
    const isZipped = this.#sources.model.files.some((file) => /\.zip$/i.test(file.name));
    this.part("desktop").hidden = !command;
    this.part("unzip").hidden = !(isZipped && this.#model.found?.kind === "nnunet");
    this.part("gather").hidden = !this.#scan.isGathered;
    this.part("command").textContent = command ?? "";
    const isOutdated = Boolean(this.#result) && this.#result.command !== command;
    this.element.classList.toggle("is-outdated", isOutdated);
    this.part("outdated").hidden = !isOutdated;
    this.part("outdated code").textContent = this.#result?.command ?? "";
  }
}
