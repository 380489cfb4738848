// The command that a segmentation's settings stand for. The page runs it as it is shown.

import { nameOf, stemOf } from "./names.js";

export const isZip = (file) => /\.zip$/i.test(file.name);

/** Double quotes suit Windows too, but there a POSIX shell would still expand some characters. */
function quoted(word) {
  if (/^[\w%+=:,./-]+$/.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

/**
 * `model` has its `files`, and what Python found in them. `setting(name)` gives a control's text.
 * Returns the command, with the names of the file that it writes and of any zip that it needs.
 */
export function commandFor(model, scans, setting) {
  const [file] = model.files;
  const labels = `${stemOf(scans[0])}_labels${/\.npy$/i.test(scans[0].name) ? ".npy" : ".nii.gz"}`;
  const target = nameOf({ name: labels });
  const option = (name, value) => value && `--${name}=${value}`;
  const list = (name) => option(name, setting(name).replace(/[\s,×]+/g, ","));
  const inputs = scans.map(nameOf);
  const words = isZip(file)
    ? [
        "segment",
        nameOf(file).slice(0, -".zip".length) + (model.models.length > 1 ? `/${setting("folder")}` : ""),
        ...inputs,
        ...["-o", target, list("folds"), setting("mirror")],
      ]
    : [
        "run",
        nameOf(file),
        ...inputs,
        ...["-o", model.output ? `${model.output}=${target}` : target],
        option("scale", setting("scale") === "range" ? setting("range").replace(/\s/g, "").replaceAll("−", "-") : setting("scale")),
        ...[list("window"), list("spacing"), option("orient", setting("orient"))],
        { argmax: "--argmax", threshold: `--threshold=${setting("threshold")}` }[model.labelling],
      ];
  const command = ["wgpu-ops", ...words.filter(Boolean).map(quoted), setting("more")].join(" ").trim();
  return { command, labels, archive: isZip(file) ? nameOf(file) : undefined };
}
