// Segment a scan: a model and a scan go in, and labels come out, to be seen, measured and saved.

import { commandFor, isZip } from "./command.js";
import { isScan, whyNoVolume } from "./names.js";
import { fetchFile, save, Section, Source } from "./section.js";
import { Viewer } from "./viewer.js";

const SAMPLE = { model: "sample/model.onnx", scan: "sample/t1_crop.nii.gz" };
const SAMPLE_SETTINGS = { scale: "minmax", names: "white matter, grey matter", more: "" };
// What belongs to one model, and would be silently wrong for the next.
const OF_A_MODEL = ["scale", "window", "spacing", "orient", "names", "folds", "more"];
const BLANK_SETTINGS = Object.fromEntries(OF_A_MODEL.map((name) => [name, ""]));

const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const isModel = (file) => /\.(onnx|zip)$/i.test(file.name);
const made = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

export class SegmentSection extends Section {
  #viewer = new Viewer(this.part("viewer"));
  #sources = {
    model: new Source(this, "model", (files) => this.#offerModel(files)),
    scan: new Source(this, "scan", (files) => this.#offerScan(files)),
  };
  // The replies of Python.
  #model = null;
  #scan = null;
  #result = null;
  // The labels that were made last. They can be saved even after another file is opened.
  #file = null;
  #isSaved = true;
  #isSampleDue = false;
  #wantsRun = false;
  #isRunning = false;

  constructor(element, python) {
    super(element, python);
    this.part("run").onclick = () => {
      this.#wantsRun = !this.#isRunning;
      this.refresh();
    };
    this.part("save").onclick = () => {
      save(this.#file.name, this.#file);
      this.#isSaved = true;
    };
    this.part("sample")?.addEventListener("click", () => this.#trySample());
    this.part("opacity").oninput = ({ target }) => this.#viewer.setOpacity(target.valueAsNumber);
    this.part("settings").oninput = ({ target }) => {
      if (target === this.part("names")) return this.#listLabels();
      element.classList.add("is-outdated");
      this.#showSettings();
    };
    addEventListener("beforeunload", (event) => {
      if (this.#isRunning || !this.#isSaved) event.preventDefault();
    });
    this.#showSettings();
  }

  drop(files) {
    const { true: scans, false: others } = Object.groupBy(files, isScan);
    if (others) this.#offerModel(others);
    if (scans) this.#offerScan(scans);
  }

  #offerScan(files) {
    this.#sources.scan.offer(files.toSorted(byName), this.#whyBusy() ?? whyNoVolume(files));
  }

  #offerModel(files) {
    const { true: models = [], false: weights = [] } = Object.groupBy(files, isModel);
    const fault = models.length > 1 ? "Open one model at a time." : undefined;
    this.#sources.model.offer([...models, ...weights], this.#whyBusy() ?? fault);
  }

  #whyBusy() {
    if (this.#isRunning) return "A segmentation is under way. Stop it, or wait for it.";
  }

  async #trySample() {
    const button = this.part("sample");
    const title = button.textContent;
    if (button.ariaDisabled === "true") return;
    Object.assign(button, { ariaDisabled: "true", textContent: "Fetching it…" });
    try {
      const files = await Promise.all(Object.values(SAMPLE).map(fetchFile));
      this.#wantsRun = this.#isSampleDue = !this.#isRunning;
      this.drop(files);
    } catch (error) {
      this.complain(this.part("of-run"), error.message);
    }
    Object.assign(button, { ariaDisabled: "false", textContent: title });
  }

  async update() {
    const { model, scan } = this.#sources;
    const scanError = scan.offered && (await this.#loadScan());
    const modelError = model.offered && (await this.#loadModel());
    if (scanError || modelError) this.#wantsRun = false;
    if (!this.#wantsRun || model.offered || scan.offered) return;
    this.#wantsRun = false;
    if (!this.#model || !this.#scan) {
      return this.complain(this.part("of-run"), `Open a ${this.#model ? "scan" : "model"} first.`);
    }
    await this.#segment();
  }

  /** Returns any error, as does `#loadModel`. */
  async #loadScan() {
    const reply = await this.#sources.scan.load("scan.load");
    if (reply.error) return reply.error;
    this.#scan = reply.scan;
    this.#forgetResult();
  }

  async #loadModel() {
    const source = this.#sources.model;
    const isSample = this.#isSampleDue;
    this.#isSampleDue = false;
    const reply = await source.load(isZip(source.offered[0]) ? "zip.load" : "onnx.load");
    if (reply.error) return reply.error;
    const settings = {
      ...(this.#model || isSample ? BLANK_SETTINGS : {}),
      // A model of a fixed size takes any scan in windows of that size.
      ...(reply.window?.length ? { window: reply.window.join(",") } : {}),
      ...(isSample ? SAMPLE_SETTINGS : {}),
    };
    for (const name in settings) this.part(`settings .${name}`).value = settings[name];
    const folders = (reply.models ?? []).map((name) => new Option(name, name));
    this.part("folder").replaceChildren(...folders);
    this.#model = { ...reply, files: source.files };
    this.#forgetResult();
  }

  async #segment() {
    const job = this.#job();
    const files = [...this.#model.files, ...this.#sources.scan.files];
    this.#isRunning = true;
    const reply = await this.run("segment", { ...job, files }, "Segmenting…");
    this.#isRunning = false;
    if (reply.error) return;
    this.element.classList.toggle("is-outdated", job.command !== this.#job().command);
    this.part("printed").textContent = reply.printed;
    [this.#file, this.#isSaved] = [new File([reply.file], job.labels), false];
    Object.assign(this.part("save"), { disabled: false, textContent: `Save ${job.labels}` });
    this.#result = reply;
    this.#showResult();
  }

  #job() {
    const setting = (name) => this.part(`settings .${name}`).value.trim();
    return this.#model && this.#scan && commandFor(this.#model, this.#sources.scan.files, setting);
  }

  #forgetResult() {
    this.#result = null;
    this.part("printed").textContent = "";
    this.complain(this.part("of-run"));
    this.#showSettings();
    this.#showResult();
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
    this.part("command").textContent = job?.command ?? "";
  }

  #showResult() {
    this.part("stage").hidden = !this.#scan;
    this.#listLabels();
    const labels = this.#result && {
      view: this.#result.labels,
      colours: this.#result.colours,
      opacity: this.part("opacity").valueAsNumber,
      nameOf: (label) => this.#nameOf(label),
    };
    if (this.#scan) this.#viewer.show(this.#scan, labels);
  }

  /** Without the background. An ONNX file names no labels, so the visitor may. */
  #rows() {
    const names = this.part("names").value.split(",");
    const rows = this.#result?.rows.filter((row) => row.labels.some(Boolean)) ?? [];
    const given = ([label]) => names[label - 1]?.trim() || `label ${label}`;
    return rows.map((row) => ({ ...row, name: row.name || given(row.labels) }));
  }

  /** Regions overlap, so a label may have several. */
  #nameOf(label) {
    const rows = this.#rows().filter((row) => row.labels.includes(label));
    return rows.map((row) => row.name).join(" and ");
  }

  #swatch(label) {
    const { colours } = this.#result;
    const style = `background: rgb(${colours.at((label - 1) % colours.length)})`;
    return made("span", { className: "swatch", title: label, style });
  }

  #listLabels() {
    this.part("legend").hidden = !this.#result;
    const body = this.part("legend tbody");
    body.replaceChildren();
    for (const { labels, name, count, size } of this.#rows()) {
      const row = body.insertRow();
      const swatches = labels.map((label) => this.#swatch(label));
      row.insertCell().append(...swatches, made("bdi", { textContent: name }));
      row.insertCell().append(size ?? "", made("small", { textContent: count }));
    }
    if (!body.rows.length) body.insertRow().insertCell().append("It found nothing but background.");
  }
}
