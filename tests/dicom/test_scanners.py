"""Series with the habits of each maker and modality, against the arrays that they were made of."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid

import wgpu_ops as ops
from tests.dicom.exports import (
    CT,
    OBLIQUE,
    ORIGIN,
    SPACING,
    affine_of,
    assert_is_dcm2niixs,
    assert_is_the_ct,
    decimals,
    enhanced,
    header,
    item,
    one_slice,
    save,
    slices,
    with_private,
)

pytestmark = pytest.mark.quick

VOLUMES = np.stack([CT, -CT, CT // 2, CT + 99], axis=-1)
MR = {"Modality": "MR", "kind": uid.MRImageStorage}
PHILIPS = MR | {"Manufacturer": "Philips"}


def series_of(tags_of, private_of=lambda t: {}):
    """Return the slices of `VOLUMES`, given the tags of volume t and slice n."""
    return [
        with_private(one_slice(VOLUMES[..., n, t], 3 * n, **tags_of(t, n)), private_of(t))
        for n, t in np.ndindex(7, 4)
    ]


def scrambled(t, n):
    """Number the images at each position in another order, as Philips does."""
    return {"InstanceNumber": 4 * n + (t + n) % 4 + 1}


@pytest.mark.parametrize(
    "tags",
    [
        lambda t: {"InversionTime": (50, 400, 1100, 2500)[t]},
        lambda t: {"FlipAngle": 5 * t + 2},
        lambda t: {"EchoNumbers": t + 1},
        lambda t: {"TriggerTime": 80 * t},
        lambda t: {"ImageType": ["DERIVED", "PRIMARY", ("F", "IP", "OP", "W")[t]]},
        lambda t: {"KVP": 80 + 20 * t},
        lambda t: {"ConvolutionKernel": "ABCD"[t]},
    ],
)
def test_images_that_are_numbered_in_no_order_are_not_mixed(tags):
    datasets = series_of(lambda t, n: PHILIPS | scrambled(t, n) | tags(t))
    assert_is_the_ct(ops.read_image(save("mr", datasets)), VOLUMES)


def test_a_setting_may_change_from_slice_to_slice_or_go_back_and_forth():
    for name, times in ("slices", lambda t, n: 900 - 10 * n - t), ("forth", lambda t, n: t % 2):
        datasets = series_of(lambda t, n, f=times: {"InstanceNumber": t, "InversionTime": f(t, n)})
        assert_is_the_ct(ops.read_image(save(name, datasets)), VOLUMES)


@pytest.mark.parametrize("is_implicit", [False, True])
@pytest.mark.parametrize(
    "private",
    [
        lambda t: {0x20051412: ("IS", 1 + t // 2), 0x20051413: ("IS", 1 + t % 2)},
        lambda t: {0x20051596: ("IS", 1 + t), 0x20051413: ("IS", 4 - t)},
        lambda t: {0x20011003: ("FL", 1000.0 * (t > 0)), 0x200510B0: ("FL", t / 4)},
    ],
)
def test_philips_orders_its_diffusion_in_private_tags(private, is_implicit):
    datasets = series_of(lambda t, n: PHILIPS | scrambled(t, n), private)
    for data in datasets if is_implicit else ():
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    assert_is_the_ct(ops.read_image(save("mr", datasets)), VOLUMES)


def test_nonsense_in_the_tags_that_order_images_does_not_spoil_a_volume():
    datasets = slices(FlipAngle="77.7", **PHILIPS)
    for data in datasets:
        with_private(data, {0x20011003: ("LO", "ANONYMOUS")})
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    for path in save("mr", datasets).iterdir():
        path.write_bytes(path.read_bytes().replace(b"77.7", b"none"))
    assert_is_the_ct(ops.read_image("mr"))


def test_philips_isotropic_volume_comes_last():
    gradients = [0.0, 0, 0], [1.0, 0, 0], [0.0, 1, 0], [0.0, 0, 0]
    tags = [
        PHILIPS | {"DiffusionBValue": 1000.0 * (t > 0), "DiffusionGradientOrientation": gradient}
        for t, gradient in enumerate(gradients)
    ]
    datasets = series_of(
        lambda t, n: tags[t] | scrambled(t, n),
        lambda t: {0x20051412: ("IS", 1 + (t > 0)), 0x20051413: ("IS", max(t, 1))},
    )
    assert_is_the_ct(ops.read_image(save("mr", datasets)), VOLUMES)


def test_philips_labels_and_controls_alternate():
    datasets = series_of(
        lambda t, n: PHILIPS | scrambled(t, n) | {"TemporalPositionIdentifier": 1 + t // 2},
        lambda t: {0x20051429: ("CS", ("CONTROL", "LABEL")[t % 2])},
    )
    assert_is_the_ct(image := ops.read_image(save("mr", datasets)), VOLUMES)
    assert_is_dcm2niixs(image, "mr")


def test_philips_may_give_its_slope_only_as_a_mapping():
    mapping = item(RealWorldValueSlope=1.5, RealWorldValueIntercept=-3.0)
    folder = save("mr", slices(RealWorldValueMappingSequence=[mapping], **PHILIPS))
    assert_is_the_ct(image := ops.read_image(folder), 1.5 * CT - 3)
    assert_is_dcm2niixs(image, folder)


def test_ge_marks_its_phase_images_in_a_private_tag():
    datasets = series_of(
        lambda t, n: MR | {"InstanceNumber": 4 * n + (0, 2, 1, 3)[t], "EchoTime": 5 + t % 2},
        lambda t: {0x0043102F: ("SS", t // 2)},
    )
    assert_is_the_ct(ops.read_image(save("mr", datasets)), VOLUMES)


@pytest.mark.parametrize("maker", ["GE MEDICAL SYSTEMS", "SIEMENS"])
def test_a_trigger_time_that_starts_again_with_each_beat_orders_nothing(maker):
    tags = MR | {"Manufacturer": maker}
    datasets = series_of(
        lambda t, n: tags | {"InstanceNumber": 7 * t + n + 1, "TriggerTime": (7 * t + n) * 70 % 800}
    )
    assert_is_the_ct(image := ops.read_image(save("mr", datasets)), VOLUMES)
    assert_is_dcm2niixs(image, "mr")


def test_frames_may_be_ordered_only_by_a_time_with_a_zone():
    data = enhanced([*range(14)], voxels=np.dstack([-CT, CT]))
    for n, groups in enumerate(frames := data.PerFrameFunctionalGroupsSequence):
        groups.PlanePositionSequence = frames[n % 7].PlanePositionSequence
        time = f"202001021010{20 - n:02}.5+0900"
        groups.FrameContentSequence = [item(FrameAcquisitionDateTime=time)]
    assert_is_the_ct(ops.read_image(save("mr", [data])), VOLUMES[..., :2])


def test_a_mosaic_is_read_without_the_names_of_its_private_blocks():
    with gzip.open(Path(nibabel.__file__).parent / "nicom/tests/data/siemens_dwi_0.dcm.gz") as file:
        data = pydicom.dcmread(file)
    for tag in [tag for tag in data.keys() if tag.is_private_creator]:  # noqa: SIM118
        del data[tag]
    assert_is_dcm2niixs(ops.read_image(save("mr", [data])), "mr")


def test_a_dynamic_pet_has_a_slope_for_each_slice():
    slopes = 1 + np.arange(28).reshape(7, 4) / 8
    tags = {"Modality": "PT", "kind": uid.PositronEmissionTomographyImageStorage}
    datasets = series_of(
        lambda t, n: (
            tags
            | {"RescaleSlope": slopes[n, t], "RescaleIntercept": 0, "FrameReferenceTime": 6e4 * t}
            | {"InstanceNumber": 7 * t + 7 - n, "ImageIndex": 7 * t + 7 - n}
        )
    )
    assert_is_the_ct(image := ops.read_image(save("pet", datasets)), VOLUMES * slopes)
    assert_is_dcm2niixs(image, "pet", scaling="y")


def spect(frames, step, kind="RECON TOMO", **tags):
    """Return a file whose frames begin at the first slice, or at the last if `step` is negative."""
    place = item(
        ImagePositionPatient=decimals(ORIGIN + 18 * (step < 0) * OBLIQUE[:, 2]),
        ImageOrientationPatient=decimals(OBLIQUE.T[:2].ravel()),
    )
    data = header(
        kind=uid.NuclearMedicineImageStorage,
        Modality="NM",
        ImageType=["ORIGINAL", "PRIMARY", kind, "EMISSION"],
        DetectorInformationSequence=[place],
        PixelSpacing=decimals(SPACING[1::-1]),
        SpacingBetweenSlices=step,
        SliceThickness=abs(step),
        **tags,
    )
    data.set_pixel_data(frames.copy(), "MONOCHROME2", 16, generate_instance_uid=False)
    return data


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sign_of_its_spacing_says_which_way_a_spect_runs(sign):
    folder = save("nm", [spect(CT.T[::sign], 3 * sign, SliceVector=[*range(1, 8)])])
    assert_is_the_ct(image := ops.read_image(folder))
    if sign > 0:  # dcm2niix ignores the sign that the standard's NM Reconstruction Module defines.
        assert_is_dcm2niixs(image, folder)


def test_a_gated_spect_has_a_volume_for_each_time_slot():
    slots, numbers = (np.indices((4, 7)).reshape(2, -1) + 1).tolist()
    tags = {"SliceVector": numbers, "TimeSlotVector": slots}
    data = spect(VOLUMES.T.reshape(28, 12, 10), 3, "RECON GATED TOMO", **tags)
    assert_is_the_ct(ops.read_image(save("nm", [data])), VOLUMES)


def test_the_projections_of_a_spect_are_no_volume():
    with pytest.raises(ops.ValidationError, match="do not give their positions"):
        ops.read_image(save("nm", [spect(CT.T, 3, "TOMO")]))


def test_a_tilted_gantry_shears_the_affine():
    axes = np.array([[1, 0, 0], [0, 0.96, 0], [0, -0.28, 1]])
    image = ops.read_image(save("ct", slices(axes=axes, GantryDetectorTilt=16.26)))
    assert np.array_equal(image.array, CT)
    np.testing.assert_allclose(image.affine, affine_of(axes), atol=1e-6)


@pytest.mark.parametrize("number_of", [lambda n: n // 4, lambda n: n, lambda n: n % 2])
def test_acquisitions_that_complete_each_other_are_one_volume(number_of):
    for n, data in enumerate(datasets := slices()):
        data.AcquisitionNumber = 1 + number_of(n)
    assert_is_the_ct(image := ops.read_image(save("ct", datasets)))
    assert_is_dcm2niixs(image, "ct")


@pytest.mark.parametrize(
    ("start", "tags"),
    [
        *((start, {"AcquisitionNumber": 2}) for start in (1.5, 7.5, 6, 18)),
        (30, {"axes": OBLIQUE @ [[1, 0, 0], [0, 0.96, -0.28], [0, 0.28, 0.96]]}),
        (21, {"PixelSpacing": [1, 1]}),
    ],
)
def test_the_scans_within_one_series_are_chosen_by_number(start, tags):
    second = slices(-CT, start + 3 * np.arange(7), **{"AcquisitionNumber": 1} | tags)
    for data in second:
        data.InstanceNumber += 7
    save("ct", slices(AcquisitionNumber=1) + second)
    for series in None, 3:
        with pytest.raises(ops.ValidationError, match=r"by its number:\n.*\n3\.1 .*\n3\.2 "):
            ops.read_image("ct", series=series)
    assert_is_the_ct(ops.read_image("ct", series="3.1"))
    for series in "3.2", "1.2.3.3.2":
        assert np.array_equal(ops.read_image("ct", series=series).array, -CT)


def test_a_slice_that_is_missing_between_acquisitions_is_noticed():
    second = slices(depths=24 + 3 * np.arange(7), AcquisitionNumber=2)
    with pytest.raises(ops.ValidationError, match="Some are missing"):
        ops.read_image(save("ct", slices(AcquisitionNumber=1) + second))
