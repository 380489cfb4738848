"""What a model folder may hold, and the cause that each refusal names."""

import argparse
import collections
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import wgpu_ops as ops
from benchmarks.nnunet_folders import CONFIGURATION
from tests.nnunet.folders import Saved, checkpoint, model, save, weights
from tests.support import random
from wgpu_ops.nnunet.checkpoint import read_checkpoint
from wgpu_ops.nnunet.trained import Trained

pytestmark = pytest.mark.quick

FIRST = Path("model/fold_0/checkpoint_final.pth")
CONV = "encoder.stages.1.0.convs.0.conv.weight"


def read(folder="model", folds=None, name="checkpoint_final.pth"):
    return Trained.read(Path(folder), folds, name)


def refusal(*arguments):
    with pytest.raises(ops.ValidationError) as raised:
        read(*arguments)
    return str(raised.value)


class Call:
    def __init__(self, function, *arguments):
        self.__reduce_ex__ = lambda _: (function, arguments)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_whatever_else_a_checkpoint_names_is_never_called(protocol):
    extras = {
        "called": Call(os.mkdir, "made"),
        "evaluated": Call(eval, "open('written', 'w')"),
        "logging": {"dice": [np.float32(0.5)], "epochs": np.arange(3), "seen": {1, frozenset([2])}},
        "objects": [argparse.Namespace(a=1), Path("a"), collections.deque([1]), bytearray(2)],
        "table": collections.defaultdict(list, a=[b"\xff"]),
        "optimizer_state": {0: Saved.of(random(5))},
    }
    save("c.pth", checkpoint({"a": random(2, 3)}, (0, 2), **extras), protocol)
    stored = read_checkpoint(Path("c.pth"))
    assert np.array_equal(stored.weights["a"], random(2, 3))
    assert stored[1:] == (CONFIGURATION, "nnUNetTrainer", (0, 2))
    assert [path.name for path in Path().iterdir()] == ["c.pth"]


def test_tensors_are_views_of_their_storages():
    flat = np.arange(12, dtype=np.float32)
    tensors = {
        "transposed": Saved(flat, (3, 2), (1, 4), offset=1),
        "half": np.float16([0.5, -3]),
        "double": np.float64([0.1]),
        "brain float": np.uint16([0x3FC0, 0xC120]),
    }
    save("c.pth", checkpoint(tensors))
    assert [each.tolist() for each in read_checkpoint(Path("c.pth")).weights.values()] == [
        [[1, 5], [2, 6], [3, 7]],
        [0.5, -3],
        [0.1],
        [1.5, -10],
    ]


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"a": Saved.of(random(2))}, "it has no 'network_weights'"),
        (checkpoint({}, init_args={}), "it has no 'configuration'"),
        (checkpoint({}, trainer_name=Call(str, "x")), "not all named by text"),
        (checkpoint({"a": Call(list)}), "its weight 'a' is no plain tensor"),
        (checkpoint({"a": Saved(random(4), (5,), (1,))}), "damaged"),
        (checkpoint({"a": Saved(random(4), (2,), (1,), offset=-1)}), "damaged"),
        (checkpoint(weights(), (0, 3)), "allows mirroring along (0, 3)"),
        (checkpoint(weights(), "xy"), "mirroring_axes are not plain integers"),
        (checkpoint({}, init_args={"configuration": "2d"}), "configurations.2d is missing"),
        (
            checkpoint({}, trainer_name="nnUNet_Primus_M_Trainer"),
            "'nnUNet_Primus_M_Trainer' may build",
        ),
        (checkpoint(weights(channels=2)), "has shape (4, 2, 3, 3, 3), not (4, 1, 3, 3, 3)"),
        (checkpoint(weights(classes=5)), "do not fit the plans: 'decoder.seg_layers.0.weight'"),
        (checkpoint({n: x for n, x in weights().items() if n != CONV}), f"they lack {CONV!r}"),
        (checkpoint(weights() | {"attention.weight": random(2)}), "have 'attention.weight'"),
    ],
)
def test_unsuitable_checkpoints(stored, cause):
    model()
    save(FIRST, stored)
    assert cause in refusal()


def test_a_cut_or_changed_checkpoint_is_refused():
    whole = (model() / "fold_0" / FIRST.name).read_bytes()
    at = whole.index(weights()[CONV].tobytes()) + 100
    changed = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for damaged in b"", whole[:100], whole[: len(whole) // 2], whole[:-1], changed:
        FIRST.write_bytes(damaged)
        assert f"{FIRST} is cut short or damaged" in refusal()


OWN = f"configurations/{CONFIGURATION}"
NETWORK = f"{OWN}/architecture/arch_kwargs"
GONE = object()


def edit(name, keys, value):
    values = inner = json.loads(Path("model", name).read_bytes())
    *outer, last = keys.split("/")
    for key in outer:
        inner = inner[key]
    inner[last] = value
    if value is GONE:
        del inner[last]
    Path("model", name).write_text(json.dumps(values), "utf-8")


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (f"{OWN}/previous_stage", "3d_lowres", 'previous_stage is "3d_lowres"'),
        (f"{OWN}/inherits_from", CONFIGURATION, f'inherits_from is "{CONFIGURATION}"'),
        (f"{OWN}/inherits_from", "absent", 'inherits_from is "absent"'),
        (f"{OWN}/preprocessor_name", "Mine", 'preprocessor_name is "Mine"'),
        (f"{OWN}/architecture/network_class_name", "my.PlainConvUNet", "my.PlainConvUNet"),
        (f"{OWN}/architecture", GONE, "architecture is missing"),
        (f"{OWN}/normalization_schemes", ["PETNormalization"], "PETNormalization"),
        (f"{OWN}/normalization_schemes", ["NoNormalization"] * 2, "each of the 1 channel(s)"),
        (f"{OWN}/resampling_fn_data", "resample_mine", 'resampling_fn_data is "resample_mine"'),
        (f"{OWN}/resampling_fn_data_kwargs/order", 5, "order is 5; expected 0 or 1 or 3"),
        (f"{OWN}/resampling_fn_data_kwargs/antialias", True, "antialias is an option"),
        (f"{OWN}/resampling_fn_probabilities_kwargs/order", GONE, "order is 3; expected 0 or 1"),
        (f"{OWN}/patch_size", [8, 8, 9], "no multiple of the network's strides, [2, 2, 2]"),
        (f"{OWN}/patch_size", [8, 8, 10**9], "sizes up to 4,096"),
        (f"{OWN}/patch_size", [1024] * 3, "134,217,728 voxels in all"),
        (f"{OWN}/patch_size", [8, 8], "conv_op is"),
        (f"{OWN}/spacing", [1, 0, 1], "3 positive numbers"),
        (f"{OWN}/spacing", [1, float("nan"), 1], "3 positive numbers"),
        (f"{NETWORK}/n_stages", 10**6, "2 to 16 stages"),
        (f"{NETWORK}/features_per_stage", [4, 10**9], "from 1 to 8,192"),
        (f"{NETWORK}/n_conv_per_stage", [1, 10**9], "from 1 to 64"),
        (f"{NETWORK}/kernel_sizes", [3, [3, 3, 99]], "from 1 to 15"),
        (f"{NETWORK}/kernel_sizes", [3, 2], "not all odd"),
        (f"{NETWORK}/strides", [2, 2], "a stride in its first stage"),
        (f"{NETWORK}/nonlin", "torch.nn.Mish", 'nonlin is "torch.nn.Mish"'),
        (f"{NETWORK}/nonlin_first", True, "nonlin_first is true"),
        (f"{NETWORK}/norm_op", None, "norm_op is null"),
        (f"{NETWORK}/norm_op_kwargs/track_running_stats", True, "track_running_stats is true"),
        (f"{NETWORK}/squeeze_excitation", True, "squeeze_excitation is an option"),
        ("transpose_forward", [0, 0, 1], "0, 1 and 2 in some order"),
        ("transpose_backward", [2, 1, 0], "expected [0, 1, 2]"),
        ("label_manager", "Mine", 'label_manager is "Mine"'),
        ("foreground_intensity_properties_per_channel/0/std", None, "0.std is null"),
    ],
)
def test_unsuitable_plans(keys, value, cause):
    model(schemes=["CTNormalization"])
    edit("plans.json", keys, value)
    assert cause in (message := refusal())
    assert "plans.json" in message


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        ("channel_names", GONE, "channel_names is missing"),
        ("labels", {"0": "background", "1": "liver"}, "labels.background is missing"),
        ("labels", {"background": 0}, "labels have only the background"),
        ("labels/organ 1", 1.5, "organ 1 is 1.5"),
        ("labels/organ 1", [1, 2], "regions_class_order is missing"),
    ],
)
def test_unsuitable_datasets(keys, value, cause):
    model()
    edit("dataset.json", keys, value)
    assert cause in refusal()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dataset_as_people_write_it(encoding):
    dataset = {
        "modality": {"1": "T2", "0": "T1"},
        "labels": {"Milz ä": "2", "background": "0", "liver": [1], "ignore": 3},
    }
    text = json.dumps(dataset, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (model(channels=2) / "dataset.json").write_bytes(text.encode(encoding))
    assert read().dataset.channels == ("T1", "T2")
    assert read().dataset.labels == {"Milz ä": (2,), "background": (0,), "liver": (1,)}


def test_broken_json_is_refused_with_its_place():
    (model() / "plans.json").write_text('{\n"a": 1,,\n}', "utf-8")
    assert "plans.json cannot be read" in refusal()
    assert "line 2" in refusal()
    Path("model/dataset.json").unlink()
    Path("model/plans.json").write_text("{}", "utf-8")
    assert "dataset.json cannot be read: No such file" in refusal()


def test_the_one_model_beneath_a_folder_is_found():
    folder = model("zip/Dataset005/nnUNetTrainer__nnUNetPlans__3d_fullres")
    for copy in folder / "crossval_results_folds_0", Path("zip/Dataset005/ensembles/both"):
        copy.mkdir(parents=True)
        shutil.copy(folder / "plans.json", copy)
    model("zip/.trash/old")
    assert read("zip").folder == folder
    other = model("zip/Dataset005/nnUNetTrainer__nnUNetPlans__2d", rank=2)
    assert refusal("zip").splitlines()[1:] == [f"  {other}", f"  {folder}"]


def test_folders_without_a_model():
    model()
    Path("old").mkdir()
    for name in "weights.zip", "old/plans.pkl":
        Path(name).touch()
    assert "absent does not exist" in refusal("absent")
    assert "Unzip it first" in refusal("weights.zip")
    assert "nnU-Net v1" in refusal("old")
    assert "or one above it" in refusal("model/fold_0")
    shutil.rmtree("model/fold_0")
    assert "has no fold, such as fold_0" in refusal()


def test_folds(caplog):
    model(folds=(10, 2, "all", 1))
    Path("model/fold_1", FIRST.name).rename("model/fold_1/checkpoint_best.pth")
    assert read().folds == (2, 10)
    assert "leaves out the folds without checkpoint_final.pth: 1" in caplog.text
    assert read(name="checkpoint_best.pth").folds == (1,)
    for given, folds in (2, (2,)), ("all", ("all",)), (np.array([10, 2]), (10, 2)):
        assert read(folds=given).folds == folds
    assert "has no fold 0. Its folds are: 1, 2, 10, all." in refusal("model", [2, 0])
    assert "That fold has checkpoint_best.pth" in refusal("model", [1])
    for given in [], [2, 2], [-1], ["best"], 1.5, True:
        assert "expected different numbers" in refusal("model", given)
    assert read(model("only", folds=["all"])).folds == ("all",)


def test_folds_must_be_trained_alike():
    model(folds=(0, 1))
    save(FIRST, checkpoint(weights(), (0, 1)))
    assert "not trained alike" in refusal()


@pytest.mark.parametrize(
    "trainer",
    [
        "nnUNetTrainer_4000epochs_NoMirroring",
        "PretrainedTrainer_150ep",
        "nnUNetTrainerSkeletonRecall",
    ],
)
def test_a_known_trainer_needs_no_word(trainer, caplog):
    model()
    save(FIRST, checkpoint(weights(), trainer_name=trainer))
    read()
    assert not caplog.text


@pytest.mark.parametrize("name", [CONV, "decoder.seg_layers.0.bias"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_named(name, value):
    model(folds=(0, 1))
    spoilt = weights()
    spoilt[name].flat[-1] = value
    save(second := Path("model/fold_1/checkpoint_final.pth"), checkpoint(spoilt))
    assert f"{name!r} in {second} holds NaN or infinity" in refusal()


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
def test_the_prefixes_of_wrapped_networks_are_dropped(prefix):
    model()
    save(FIRST, checkpoint({prefix + name: array for name, array in weights().items()}))
    assert np.array_equal(read().weights[FIRST][CONV], weights()[CONV])


def test_other_formats_of_checkpoints_are_named():
    model()
    FIRST.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2))
    assert "PyTorch's older format" in refusal()
    FIRST.unlink()
    FIRST.with_suffix(".safetensors").write_bytes((9).to_bytes(8, "little") + b'{"a": {}}')
    assert "has checkpoint_final.safetensors. Only the .pth checkpoints" in refusal()
    assert "safetensors format" in refusal("model", None, "checkpoint_final.safetensors")
