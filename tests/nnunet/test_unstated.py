"""`wgpu-ops segment` assumes no spacing, orientation or trainer that its files leave unsaid."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile

import wgpu_ops as ops
from tests.files.test_formats import write_dicom
from tests.nnunet import folders
from tests.nnunet.folders import checkpoint, model, weights
from tests.nnunet.test_segment_command import AFFINE, SPACING, T1, predicted, save, segment, voxels

READERS = pytest.mark.parametrize("reader", ["NibabelIO", "SimpleITKIO"])


def write_nhdr(steps, unit):
    T1.T.tofile("a.raw")
    Path("a.nhdr").write_text(
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: 11 13 9\nspacings: {steps}\n"
        f'units: "{unit}" "{unit}" "{unit}"\nendian: little\nencoding: raw\ndata file: a.raw\n'
    )


@READERS
@pytest.mark.parametrize(
    ("steps", "unit"),
    [(".125 .1 .2", "cm"), ("1250 1000 2000", "um"), ("1.25 1 2", "um")],
    ids=["cm", "µm", "µm, as the plans are"],
)
def test_a_spacing_is_taken_in_the_unit_of_the_plans(reader, steps, unit):
    model(reader=reader)
    write_nhdr(steps, unit)
    segment("model a.nhdr -o labels.nii")
    assert np.array_equal(voxels("labels.nii"), predicted(T1).T)


@pytest.mark.parametrize("name", ["a.mhd", "a.nii", "a.nhdr"])
def test_a_spacing_that_the_file_lacks_must_be_given(name):
    model()
    sitk.WriteImage(sitk.GetImageFromArray(T1.T), "a.mhd")
    Path("a.mhd").write_text(re.sub("ElementSpacing.*\n", "", Path("a.mhd").read_text()))
    save("a.nii", T1, None)
    with Path("a.nii").open("r+b") as file:
        file.seek(80)
        file.write(bytes(12))  # pixdim
    write_nhdr("1 1 1", "furlong")
    with pytest.raises(SystemExit, match="with --spacing"):
        segment(f"model {name} -o labels.nii")
    segment(f"model {name} -o labels.nii --spacing 1.25 1 2")
    assert np.array_equal(voxels("labels.nii"), predicted(T1).T)


@READERS
def test_of_two_spacings_pixdim_counts(reader, capsys):
    model(reader=reader)
    scan = nibabel.Nifti1Image(T1, np.eye(4))
    scan.header.set_zooms(SPACING[::-1])
    nibabel.save(scan, "a.nii")
    segment("model a.nii -o labels.nii --probabilities p.nrrd")
    assert np.array_equal(voxels("labels.nii"), expected := predicted(T1).T)
    assert f"{np.sum(expected == 1) * 2.5 / 1000:g} ml" in capsys.readouterr().err
    assert nibabel.load("labels.nii").header.get_zooms() == SPACING[::-1]
    assert sitk.ReadImage("p.nrrd").GetSpacing() == SPACING[::-1]


@pytest.mark.parametrize("unit", ["mm", "um"])
def test_a_stack_without_json_has_its_own_spacing_unless_the_model_knows_none(unit):
    net = ops.NnUNet.load(model(reader="Tiff3DIO"))
    plain = ops.NnUNet.load(model("plain", reader="Tiff3DIO", spacing=[1] * 3))
    metadata = {"unit": unit, "spacing": 2, "axes": "ZYX"}
    tifffile.imwrite("a.tif", T1.T, imagej=True, resolution=(0.8, 1), metadata=metadata)
    for folder, own, spacing in ("model", net, SPACING), ("plain", plain, (1, 1, 1)):
        segment(f"{folder} a.tif -o labels.tif")
        assert np.array_equal(tifffile.imread("labels.tif"), own.predict(T1.T[None], spacing))
    tifffile.imwrite("a.tif", T1.T)
    with pytest.raises(SystemExit, match="does not give its spacing"):
        segment("model a.tif -o labels.tif")


@READERS
def test_a_cohort_in_several_orientations_needs_orient(reader):
    model(reader=reader)
    save("cases/las_0000.nii", T1)
    turned = nibabel.as_closest_canonical(nibabel.Nifti1Image(T1, AFFINE))
    nibabel.save(turned, "cases/ras_0000.nii")
    with pytest.raises(SystemExit, match=r"oriented differently: .*RAS in .*LAS in .*--orient"):
        segment("model cases -o out")
    assert not [*Path("out").iterdir()]
    as_las, as_ras = predicted(T1).T, predicted(T1[::-1]).T
    assert not np.array_equal(as_las, as_ras[::-1])
    for orient, first, second in (
        ("las", as_las, as_las[::-1]),
        ("RAS", as_ras[::-1], as_ras),
        ("stored", as_las, as_ras),
    ):
        segment(f"model cases -o out --orient {orient}")
        assert np.array_equal(voxels("out/las.nii"), first)
        assert np.array_equal(voxels("out/ras.nii"), second)


def test_dicom_needs_orient_unless_the_reader_turns_it():
    model()
    model("turning", reader="NibabelIOWithReorient")
    write_dicom(Path("series"), [[0, 0, 2 * n] for n in range(7)])
    with pytest.raises(SystemExit, match="--orient RAS"):
        segment("model series -o labels.nii")
    segment("model series -o labels.nii --orient RAS")
    segment("turning series -o expected.nii")
    assert np.array_equal(voxels("labels.nii"), voxels("expected.nii"))
    segment("model series -o labels.nii --orient stored")
    assert not np.array_equal(voxels("labels.nii"), voxels("expected.nii"))


def test_a_scan_without_an_orientation_can_be_declared_as_stored():
    model(reader="NibabelIOWithReorient")
    write_nhdr("1.25 1 2", "mm")
    with pytest.raises(SystemExit, match="--orient stored"):
        segment("model a.nhdr -o labels.nii")
    segment("model a.nhdr -o labels.nii --orient stored")
    assert np.array_equal(voxels("labels.nii"), predicted(T1).T)


@pytest.mark.parametrize("trainer", ["nnUNetTrainerMish", "nnUNetTrainer_Loss_CE", "MyTrainer"])
def test_a_strange_trainer_must_be_trusted(trainer):
    model()
    expected = predicted(T1).T
    folders.save("model/fold_0/checkpoint_final.pth", checkpoint(weights(), trainer_name=trainer))
    save("a.nii", T1)
    with pytest.raises(SystemExit, match=f"{trainer}.*--trust-trainer"):
        segment("model a.nii -o labels.nii")
    with pytest.raises(ops.ValidationError, match="trust_trainer=True"):
        ops.NnUNet.load("model")
    segment("model a.nii -o labels.nii --trust-trainer")
    assert np.array_equal(voxels("labels.nii"), expected)
    assert ops.NnUNet.load("model", trust_trainer=True).folds == (0,)


def test_scores_that_become_nan_leave_the_old_labels():
    model()
    save("a.nii", T1)
    segment("model a.nii -o labels.nii")
    old, large = Path("labels.nii").read_bytes(), weights()
    large["decoder.stages.0.convs.0.norm.weight"] *= 1e6
    folders.save("model/fold_0/checkpoint_final.pth", checkpoint(large))
    with pytest.raises(SystemExit, match="set precision to float32"):
        segment("model a.nii -o labels.nii --precision float16")
    assert Path("labels.nii").read_bytes() == old


def test_the_advice_for_an_array_of_nibabel_leads_to_the_commands_labels():
    net = ops.NnUNet.load(model())
    save("a.nii", T1)
    segment("model a.nii -o labels.nii")
    scan = nibabel.load("a.nii", mmap=False)
    image, zooms = scan.get_fdata(), scan.header.get_zooms()
    with pytest.raises(ops.ValidationError) as raised:
        net.predict(image, zooms)
    assert "pass image.T[None] and the zooms reversed, and take labels.T" in str(raised.value)
    assert np.array_equal(net.predict(image.T[None], zooms[::-1]).T, voxels("labels.nii"))


def test_labels_with_a_gap_are_numbered_as_nnunet_writes_them(capsys):
    net = ops.NnUNet.load(model(dataset={"labels": {"background": 0, "b": 4, "a": 1}}))
    assert net.labels == {"background": 0, "b": 2, "a": 1}
    save("a.nii", T1)
    segment("model a.nii -o labels.nii")
    assert f"label 2, b: {np.sum(voxels('labels.nii') == 2)} voxels" in capsys.readouterr().err


def test_probabilities_without_a_record_are_replaced_but_no_other_archive(monkeypatch):
    model()
    save("a.nii", T1)
    monkeypatch.setenv("WGPU_OPS_CACHE", "a.nii")  # in which nothing can be recorded
    for name in "p.npz", "p.npz", "p.nii", "p.nii":
        segment(f"model a.nii -o labels.nii --probabilities {name} --preview look.png")
    np.savez("p.npz", data=T1)
    with pytest.raises(SystemExit, match="--overwrite"):
        segment("model a.nii -o labels.nii --probabilities p.npz")
