// The command that a segmentation's settings stand for. The page runs it as it is shown.

import { nameOf, stemOf } from "./names.js";

export const isZip = (file) => /\.zip$/i.test(file.name);

/** Double quotes suit Windows too, but there a POSIX shell would still expand some characters. */
function quoted(word) {
  if (/^[\w%+=:,./-]+$/.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

const option = (name, value) => value && `--${name}=${value}`;
const listed = (text) => text.replace(/[\s,×]+/g, ",");

function nnunetWords({ files: [zip], models }, inputs, target, setting) {
  const inner = models.length > 1 ? `/${setting("folder")}` : "";
  const folder = nameOf(zip).slice(0, -".zip".length) + inner;
  const folds = option("folds", listed(setting("folds")));
  return ["segment", folder, ...inputs, "-o", target, folds, setting("mirror")];
}

function onnxWords({ files: [file], output, labelling }, inputs, target, setting) {
  const range = setting("range").replace(/\s/g, "").replaceAll("−", "-");
  const threshold = setting("threshold") ? `--threshold=${setting("threshold")}` : "--threshold";
  return [
    ...["run", nameOf(file), ...inputs, "-o", output ? `${output}=${target}` : target],
    option("scale", setting("scale") === "range" ? range : setting("scale")),
    option("window", listed(setting("window"))),
    option("spacing", listed(setting("spacing"))),
    option("orient", setting("orient")),
    { argmax: "--argmax", threshold }[labelling],
  ];
}

/**
 * `model` has its `files`, and what Python found in them. `setting(name)` gives a control's text.
 * Returns the command, with the name of any zip that it needs.
 */
export function commandFor(model, scans, setting) {
  const [file] = model.files;
  const suffix = /\.npy$/i.test(scans[0].name) ? ".npy" : ".nii.gz";
  const target = nameOf({ name: `${stemOf(scans[0])}_labels${suffix}` });
  const inputs = scans.map(nameOf);
  const words = (isZip(file) ? nnunetWords : onnxWords)(model, inputs, target, setting);
  const command = ["wgpu-ops", ...words.filter(Boolean).map(quoted), setting("more")]
    .join(" ")
    .trim();
  return { command, archive: isZip(file) ? nameOf(file) : undefined };
}
