"""Writes DICOM as scanners do, and converts it with dcm2niix."""

import subprocess
import tempfile
from pathlib import Path

import dcm2niix
import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from scipy.spatial.transform import Rotation

from tests.support import random

# Columns, rows and slices.
CT = np.int16(300 * random(10, 12, 7))
OBLIQUE = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()
SPACING, ORIGIN = np.array([0.5, 0.75, 3]), np.array([-20, 11.5, 40])
NAME, BIRTH = "Müller^Jörg", "19570308"
PRIVATE_BLOCKS = {
    0x004310: "GEMS_PARM_01",
    0x200110: "Philips Imaging DD 001",
    0x200510: "Philips MR Imaging DD 001",
    0x200514: "Philips MR Imaging DD 005",
    0x200515: "Philips MR Imaging DD 006",
}


def item(**values):
    data = Dataset()
    data.update(values)
    return data


def decimals(numbers):
    return [f"{n:.9g}" for n in numbers]


def affine_of(axes=OBLIQUE):
    return np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(axes * SPACING, ORIGIN)


def header(series=3, kind=uid.CTImageStorage, **tags):
    data = item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=kind,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID=f"1.2.3.{series}",
        FrameOfReferenceUID="1.2.3.0",
        SeriesNumber=series,
        SeriesDescription="Chest",
        Modality="CT",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        PatientName=NAME,
        PatientBirthDate=BIRTH,
        PatientID="7",
        StudyDate="20200102",
        StudyTime="101010",
        Manufacturer="GE MEDICAL SYSTEMS",
    )
    data.update(tags)
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return data


def one_slice(pixels, depth, axes=OBLIQUE, **tags):
    """Return a slice of (columns, rows) at `depth` millimetres."""
    geometry = {
        "ImagePositionPatient": decimals(ORIGIN + depth * axes[:, 2]),
        "ImageOrientationPatient": decimals(axes.T[:2].ravel()),
        "PixelSpacing": decimals(SPACING[1::-1]),
        "SliceThickness": 3,
    }
    data = header(**geometry | tags)
    data.set_pixel_data(pixels.T.copy(), "MONOCHROME2", 16, generate_instance_uid=False)
    return data


def slices(voxels=CT, depths=None, **tags):
    depths = 3 * np.arange(voxels.shape[2]) if depths is None else depths
    return [
        one_slice(voxels[..., n], depth, **{"InstanceNumber": n + 1} | tags)
        for n, depth in enumerate(depths)
    ]


def enhanced(order, slopes=None, voxels=CT):
    """Return one file that holds the slices in this order."""
    data = header(kind=uid.EnhancedCTImageStorage, InstanceNumber=1)
    frames = voxels[..., order].T.copy()
    data.set_pixel_data(frames, "MONOCHROME2", 16, generate_instance_uid=False)
    data.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=decimals(SPACING[1::-1]), SliceThickness=3)],
            PlaneOrientationSequence=[
                item(ImageOrientationPatient=decimals(OBLIQUE.T[:2].ravel()))
            ],
        )
    ]
    data.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=decimals(ORIGIN + 3 * n * OBLIQUE[:, 2]))
            ],
            PixelValueTransformationSequence=[
                item(RescaleSlope=1 if slopes is None else slopes[n], RescaleIntercept=0)
            ],
        )
        for n in order
    ]
    return data


def with_private(data, tags):
    """Add the makers' private tags, each given as (VR, value), and the names of their blocks."""
    for tag, (kind, value) in tags.items():
        data.add_new(tag & 0xFFFF0000 | tag >> 8 & 0xFF, "LO", PRIVATE_BLOCKS[tag >> 8])
        data.add_new(tag, kind, value)
    return data


def localizer(**tags):
    upright = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    tags = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]} | tags
    return one_slice(CT[:8, :8, 0], 0, upright, **tags)


def save(folder, datasets, name="IM{}"):
    """Write files under names that are in no useful order."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    numbers = np.random.default_rng(0).permutation(len(datasets))
    for number, data in zip(numbers, datasets, strict=True):
        data.save_as(Path(folder, name.format(number)), enforce_file_format=True)
    return Path(folder)


def by_dcm2niix(path, scaling="n"):
    """Return dcm2niix's volumes, in the values that the rescale slope gives, in RAS.

    With `scaling` "y", it applies Philips's private scale, and with "n" one slope to all files.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = "-p", scaling, "-b", "n", "-s", "ny"[Path(path).is_file()], "-o", folder
        subprocess.run([dcm2niix.bin, *options, path], check=True, capture_output=True)
        scans = [nibabel.load(each, mmap=False) for each in sorted(Path(folder).glob("*.nii"))]
        return [in_ras(each.get_fdata(), each.affine) for each in scans]


def in_ras(array, affine):
    scan = nibabel.as_closest_canonical(nibabel.Nifti1Image(np.float64(array), affine))
    return scan.get_fdata(), scan.affine


def assert_is_the_ct(image, expected=CT):
    assert np.array_equal(image.array, expected)
    np.testing.assert_allclose(image.affine, affine_of(), atol=1e-6)


def assert_is_dcm2niixs(image, path, scaling="n"):
    (ours, affine), theirs = in_ras(image.array, image.affine), by_dcm2niix(path, scaling)
    voxels = np.concatenate([x.reshape(*x.shape[:3], -1) for x, _ in theirs], -1)
    np.testing.assert_allclose(ours.reshape(voxels.shape), voxels, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(affine, theirs[0][1], atol=2e-3)
