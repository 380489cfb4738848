// Replaces the sources of Pyodide's standard library with bytecode, which spares each visitor's
// browser the compiling. Only that Python can write it. Usage: node precompile.mjs FOLDER

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const inFolder = (name) => resolve(process.argv[2], name);
const { loadPyodide } = await import(pathToFileURL(inFolder("pyodide.mjs")));
const pyodide = await loadPyodide();
pyodide.FS.writeFile("sources.zip", readFileSync(inFolder("python_stdlib.zip")));
pyodide.runPython(`
import pathlib, py_compile, zipfile

with zipfile.ZipFile("sources.zip") as sources:
    with zipfile.ZipFile("compiled.zip", "w", zipfile.ZIP_DEFLATED) as compiled:
        for name in sources.namelist():
            if name.endswith(".py"):
                pathlib.Path("source").write_bytes(sources.read(name))
                compiled.write(py_compile.compile("source", "bytecode", name, True), name + "c")
            else:
                compiled.writestr(name, sources.read(name))
`);
writeFileSync(inFolder("python_stdlib.zip"), pyodide.FS.readFile("compiled.zip"));
