// What a file's name says of it.

/** Its message is all that a visitor needs. */
export class Refusal extends Error {}

const READ = /\.(nii|nii\.gz|mgz|mgh|npy)$/i;
const READ_ON_THE_DESKTOP = /\.(dcm|nrrd|nhdr|mha|mhd|tiff?|png|jpe?g)$/i;

/** Its name for Python. A browser calls a second download "scan.nii (1).gz". */
export const nameOf = (file) =>
  file.name.replace(/\.nii( ?\(\d+\))\.gz$/i, "$1.nii.gz").replace(/^-/, "./-");

export const stemOf = (file) =>
  nameOf(file)
    .replace(/^\.\//, "")
    .replace(/(\.nii\.gz|\.[^.]*)$/i, "");

export const isScan = (file) => READ.test(nameOf(file)) || READ_ON_THE_DESKTOP.test(file.name);

/** Returns why one of these files can't be read as a volume here, if one can't. */
export function whyNoVolume(files) {
  const other = files.find((file) => !READ.test(nameOf(file)));
  return (
    other &&
    `${other.name} does not end in .nii, .nii.gz, .mgz or .npy, which are what this page reads. ` +
      "On the desktop, wgpu-ops also reads DICOM, NRRD, TIFF and more."
  );
}
