// Replaces the Python in zip files with bytecode, which spares each visitor's browser the compiling.
// Only Pyodide can write its own. Usage: node precompile.mjs PYODIDE_FOLDER ZIP...

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...archives] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(resolve(folder, "pyodide.mjs")));
const pyodide = await loadPyodide();
for (const archive of archives) {
  pyodide.FS.writeFile("sources.zip", readFileSync(archive));
  pyodide.runPython(`
import pathlib, py_compile, zipfile

with zipfile.ZipFile("sources.zip") as sources:
    with zipfile.ZipFile("compiled.zip", "w", zipfile.ZIP_DEFLATED) as compiled:
        for name in sources.namelist():
            if "/tests/" in name:
                continue
            if name.endswith(".py"):
                pathlib.Path("source").write_bytes(sources.read(name))
                compiled.write(py_compile.compile("source", "bytecode", name, True), name + "c")
            else:
                compiled.writestr(name, sources.read(name))
`);
  writeFileSync(archive, pyodide.FS.readFile("compiled.zip"));
}
