"""`wgpu-ops shims`: writes executables that take the place of other programs'."""

import sys
from pathlib import Path

from wgpu_backend.errors import Error, ValidationError

from ..core.vocabulary import installing

# Our command for each program.
COMMANDS = {"TotalSegmentator": "totalsegmentator", "nnUNetv2_predict": "nnunet-predict"}
MARK = "# Written by `wgpu-ops shims`."
# 3D Slicer hands the file to its own Python, and sets variables for that. So the script needs no
# package, and starts our Python with -E. On Windows, the end of an .exe is a zip with the script.
SCRIPT = f"""\
{MARK}
import os, subprocess, sys
python, program = %(python)a, "from wgpu_ops.cli import main; main()"
line = [python, "-E", "-P", "-c", program, %(command)a] + sys.argv[1:]
sys.exit(subprocess.call(line)) if os.name == "nt" else os.execv(python, line)
"""


def write_shims(folder: Path, overwrite: bool) -> None:
    """Write an executable for each of `COMMANDS` into a folder."""
    try:
        from distlib.scripts import ScriptMaker, enquote_executable
    except ModuleNotFoundError:
        raise Error(f"This needs distlib. {installing('totalsegmentator')}") from None

    maker = ScriptMaker(None, str(folder))  # which makes launchers as pip does
    maker.variants, maker.clobber, maker.executable = {""}, True, enquote_executable(sys.executable)
    paths = [folder / (f"{name}.exe" if sys.platform == "win32" else name) for name in COMMANDS]
    try:
        for path in paths:
            if path.exists() and not overwrite and MARK.encode() not in path.read_bytes():
                raise ValidationError(
                    f"{path} is another program. Replace it with --overwrite; installing its "
                    "package again brings it back."
                )
        for name, command in COMMANDS.items():
            script = SCRIPT % {"python": sys.executable, "command": command}
            maker.script_template = script.replace("%", "%%")
            print("wrote", *maker.make(f"{name} = wgpu_ops.cli:main"))
    except OSError as error:
        raise Error(f"{error.filename} cannot be written: {error.strerror}.") from None
