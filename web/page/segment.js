// Segment a scan: a model and a scan go in, and labels come out, to be seen, measured and saved.

import { Channels } from "./channels.js";
import { commandFor, isZip } from "./command.js";
import { Legend } from "./legend.js";
import { isScan, whyNoVolume } from "./names.js";
import { Saves } from "./saves.js";
import { fetchFile, Section, Source } from "./section.js";
import { Viewer } from "./viewer.js";

const SAMPLE = { model: "sample/model.onnx", scan: "sample/t1_crop.nii.gz" };
// How the sample's network was trained, which holds for any scan that is opened after it.
const SAMPLE_SETTINGS = {
  scale: "minmax",
  orient: "LIA",
  spacing: "1",
  names: "white matter, grey matter",
};
const BUSY = "A segmentation is under way. Stop it, or wait for it.";

const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const isModel = (file) => /\.(onnx|zip)$/i.test(file.name);

export class SegmentSection extends Section {
  #viewer = new Viewer(this.part("viewer"));
  #legend = new Legend(this.part("legend"));
  #channels = new Channels(this.part("channels"));
  #saves = new Saves(this);
  #sources = {
    model: new Source(this, "model", (files) => this.#offerModel(files)),
    scan: new Source(this, "scan", (files) => this.#offerScan(files)),
  };
  // The replies of Python.
  #model = null;
  #scan = null;
  #result = null;
  #sampleModel = null;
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
    this.part("opacity").oninput = ({ target }) => this.#viewer.setOpacity(target.valueAsNumber);
    this.part("channels").oninput = () => this.#showSettings();
    this.part("settings").oninput = ({ target }) => {
      if (target === this.part("names")) return this.#listLabels();
      if (target === this.part("folder")) this.#askForChannels();
      this.#showSettings();
    };
    addEventListener("beforeunload", (event) => {
      if (this.#isRunning || !this.#saves.areAllSaved) event.preventDefault();
    });
    this.#showSettings();
  }

  drop(files) {
    const { true: scans, false: others } = Object.groupBy(files, isScan);
    if (others) this.#offerModel(others);
    if (scans) this.#offerScan(scans);
  }

  #offerScan(files) {
    this.#offer("scan", files.toSorted(byName), whyNoVolume(files));
  }

  #offerModel(files) {
    const { true: models = [], false: weights = [] } = Object.groupBy(files, isModel);
    const fault = models.length > 1 ? "Open one model at a time." : undefined;
    this.#offer("model", [...models, ...weights], fault);
  }

  /** A run that was asked for before was meant for other files. */
  #offer(kind, files, fault) {
    this.#wantsRun = false;
    this.#sources[kind].offer(files, this.#isRunning ? BUSY : fault);
  }

  async #trySample() {
    const button = this.part("sample");
    const title = button.textContent;
    if (button.ariaDisabled === "true") return;
    Object.assign(button, { ariaDisabled: "true", textContent: "Fetching it…" });
    this.#stopsWhenAsked = this.stops;
    try {
      const files = await Promise.all(Object.values(SAMPLE).map(fetchFile));
      [this.#sampleModel] = files;
      this.drop(files);
      this.#wantsRun = !this.#isRunning;
    } catch (error) {
      this.complain(this.part("of-run"), error.message);
    }
    Object.assign(button, { ariaDisabled: "false", textContent: title });
  }

  async update() {
    const { model, scan } = this.#sources;
    const scanError = scan.offered && (await this.#loadScan());
    const modelError = model.offered && (await this.#loadModel());
    if (scanError || modelError || this.#stopsWhenAsked !== this.stops) this.#wantsRun = false;
    if (!this.#wantsRun || model.offered || scan.offered) return;
    this.#wantsRun = false;
    if (this.#job()) return this.#segment();
    const lacking = (!this.#model && "model") || (!this.#scan && "scan");
    const message = lacking ? `Open a ${lacking} first.` : "Give each channel a file of its own.";
    this.complain(this.part("of-run"), message);
  }

  /** Returns any error, as does `#loadModel`. */
  async #loadScan() {
    const reply = await this.#sources.scan.load("scan.load");
    if (reply.error) return reply.error;
    this.#scan = reply.scan;
    this.#startAfresh();
  }

  async #loadModel() {
    const source = this.#sources.model;
    const [file] = source.offered;
    const reply = await source.load(isZip(file) ? "zip.load" : "onnx.load");
    if (reply.error) return reply.error;
    const isSample = file === this.#sampleModel;
    // The settings of one model would be silently wrong for the next.
    if (this.#model || isSample) this.part("settings").reset();
    const settings = {
      // A model of a fixed size takes any scan in windows of that size.
      ...(reply.window?.length ? { window: reply.window.join(",") } : {}),
      ...(isSample ? SAMPLE_SETTINGS : {}),
    };
    for (const name in settings) this.part(`settings .${name}`).value = settings[name];
    const folders = (reply.models ?? []).map(({ folder }) => new Option(folder, folder));
    this.part("folder").replaceChildren(...folders);
    this.#model = { ...reply, files: source.files };
    this.#startAfresh();
  }

  async #segment() {
    const job = this.#job();
    const files = [...this.#model.files, ...this.#sources.scan.files];
    this.#isRunning = true;
    const reply = await this.run("segment", { ...job, files }, "Segmenting…");
    this.#isRunning = false;
    for (const source of Object.values(this.#sources)) source.withdraw(BUSY);
    if (reply.error) return this.#showSettings();
    this.part("printed").textContent = reply.printed;
    const written = reply.files.map(({ name, contents }) => new File([contents], name));
    this.#saves.offer(written, job.command);
    this.#result = { ...reply, files: null, command: job.command };
    this.#showSettings();
    this.#showResult();
    this.bringIntoView(this.part("stage"));
  }

  #job() {
    const setting = (name) => this.part(`settings .${name}`).value.trim();
    const scans = this.#scan && this.#channels.files;
    return this.#model && scans && commandFor(this.#model, scans, setting);
  }

  #startAfresh() {
    this.#result = null;
    this.#saves.setAside();
    this.part("printed").textContent = "";
    this.complain(this.part("of-run"));
    this.#askForChannels();
    this.#showSettings();
    this.#showResult();
  }

  #askForChannels() {
    const model = this.#model?.models?.[this.part("folder").selectedIndex];
    this.#channels.ask(this.#sources.scan.files, model?.channels);
  }

  #showSettings() {
    const isNnunet = Boolean(this.#model?.models);
    const applies = {
      "for-onnx": !isNnunet,
      "for-nnunet": isNnunet,
      "for-range": this.part("scale").value === "range",
      "for-threshold": this.#model?.labelling === "threshold",
      "for-several": this.#model?.models?.length > 1,
    };
    for (const label of this.part("settings").children) {
      label.hidden = [...label.classList].some((name) => applies[name] === false);
    }
    const job = this.#job();
    this.part("desktop").hidden = !job;
    this.part("unzip").hidden = !isNnunet;
    this.part("command").textContent = job?.command ?? "";
    const isOutdated = Boolean(this.#result) && this.#result.command !== job?.command;
    this.element.classList.toggle("is-outdated", isOutdated);
    this.part("outdated").hidden = !isOutdated;
    this.part("outdated code").textContent = this.#result?.command ?? "";
  }

  #showResult() {
    this.part("stage").hidden = !this.#scan;
    this.#listLabels();
    const labels = this.#result?.labels && {
      view: this.#result.labels,
      colours: this.#result.colours,
      opacity: this.part("opacity").valueAsNumber,
      nameOf: (number) => this.#legend.nameOf(number),
    };
    if (this.#scan) this.#viewer.show(this.#result?.scan ?? this.#scan, labels);
  }

  #listLabels() {
    this.#legend.show(this.#result, this.part("names").value.split(","));
    this.#viewer.describePlace();
  }
}
