"""For Windows Python: `compile_hlsl.py FOLDER` takes each WGSL file there through wgpu and DXC.

Beside NAME.wgsl it leaves NAME.hlsl, and NAME.errors, which is empty if all went well.
"""

import ctypes
import logging
import sys
import uuid
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

# From dxcapi.h. Methods are numbered by their place in their interface, after IUnknown's three.
COMPILER_CLASS = "73e22d93-e6ce-47f3-b5bf-f0664f39c1b0"
COMPILER_INTERFACE = "228b4687-5a6a-4730-900c-9702b2203f54"
RESULT_INTERFACE = "58346cda-dde7-4497-9461-6f87af5e0659"
RELEASE, COMPILE, GET_STATUS, GET_ERRORS, GET_POINTER, GET_SIZE = 2, 3, 3, 5, 3, 4
UTF8 = 65001
# As wgpu passes them.
ARGUMENTS = ["-E", "main", "-T", "cs_6_0", "-HV", "2018", "-no-warnings", "-Ges"]


class DxcBuffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("encoding", ctypes.c_uint))


def identifier(text):
    return uuid.UUID(text).bytes_le


def method(instance, number, *arguments, returns=ctypes.HRESULT):
    """Call a method of a COM object, all of whose arguments fit in a pointer."""
    prototype = ctypes.WINFUNCTYPE(returns, *[ctypes.c_void_p] * len(arguments))
    return prototype(number, f"method {number}")(instance, *arguments)


def open_dxc():
    compiler = ctypes.c_void_p()
    ctypes.OleDLL(str(Path(sys.prefix, "dxcompiler.dll"))).DxcCreateInstance(
        identifier(COMPILER_CLASS), identifier(COMPILER_INTERFACE), ctypes.byref(compiler)
    )
    return compiler


def errors_of(compiler, hlsl):
    source = hlsl.encode()
    result, status, text = ctypes.c_void_p(), ctypes.c_long(), ctypes.c_void_p()
    method(
        compiler,
        COMPILE,
        ctypes.byref(DxcBuffer(source, len(source), UTF8)),
        (ctypes.c_wchar_p * len(ARGUMENTS))(*ARGUMENTS),
        len(ARGUMENTS),
        None,
        identifier(RESULT_INTERFACE),
        ctypes.byref(result),
    )
    method(result, GET_STATUS, ctypes.byref(status))
    method(result, GET_ERRORS, ctypes.byref(text))
    extent = (method(text, each, returns=ctypes.c_size_t) for each in (GET_POINTER, GET_SIZE))
    errors = f"{status.value:#x} {ctypes.string_at(*extent).decode()}" if status.value else ""
    for instance in text, result:
        method(instance, RELEASE, returns=ctypes.c_ulong)
    return errors


def hlsl_of(device, wgsl):
    """wgpu shows its HLSL only in its log. Wine's compiler then fails on it, which is no matter."""
    log = BufferingHandler(capacity=sys.maxsize)
    wgpu.logger.handlers = [log]
    module = device.create_shader_module(code=wgsl)
    with suppress(wgpu.GPUError):
        device.create_compute_pipeline(layout="auto", compute={"module": module})
    messages = [record.getMessage() for record in log.buffer]
    shaders = [message.partition("\n")[2] for message in messages if "[numthreads(" in message]
    if not shaders:
        raise LookupError(f"wgpu made no HLSL: {messages}")
    return shaders[0]


def main(folder):
    set_instance_extras(backends=["DX12"], flags=["DiscardHalLabels"])
    device, compiler = wgpu.gpu.enumerate_adapters_sync()[0].request_device_sync(), open_dxc()
    wgpu.logger.propagate = False
    wgpu.logger.setLevel(logging.DEBUG)
    for path in sorted(folder.glob("*.wgsl")):
        hlsl = hlsl_of(device, path.read_text(encoding="utf-8"))
        path.with_suffix(".hlsl").write_text(hlsl, encoding="utf-8")
        path.with_suffix(".errors").write_text(errors_of(compiler, hlsl), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
