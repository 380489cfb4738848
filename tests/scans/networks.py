"""Small networks for the tests of windows."""

from tests.onnx_graphs import onnxruntime, save


def convolutional(
    folder,
    rank,
    channels=2,
    classes=3,
    batch="n",
    features=None,
    after="y = Identity(s)",
    output="float",
):
    """A 3-wide convolution and, with `features`, a ReLU and a 1-wide one. `s` is their result."""
    sizes, pads = ",".join("dhw"[-rank:]), [1] * 2 * rank
    signature = f"(float[{batch},{channels},{sizes}] x) => ({output}[] y)"
    weights = {"k": (features or classes, channels, *[3] * rank)}
    body = f"s = Conv<pads={pads}>(x, k)"
    if features:
        weights |= {"head": (classes, features, *[1] * rank), "bias": (classes,)}
        body = f"a = Conv<pads={pads}>(x, k) b = Relu(a) s = Conv(b, head, bias)"
    return save(folder / "net.onnx", signature, f"{body} {after}", **weights)


def oracle(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda patch: session.run(None, {"x": patch})[0]


def runs_of(model, name, *arguments, **options):
    """Return a model's result, and the runs of one operator on the way."""
    with model.device.profile() as profile:
        result = model(*arguments, **options)
    return result, [run for run in profile.operators if run.name == name]
