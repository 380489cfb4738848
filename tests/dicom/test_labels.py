"""The formats for named labels, each read back by another library."""

import pickle
from pathlib import Path
from xml.etree import ElementTree

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.ndimage
import SimpleITK as sitk  # noqa: N813
import slicerio
from skimage.color import lab2rgb
from skimage.measure import grid_points_in_poly

import wgpu_ops as ops
from tests.dicom.exports import NAME, OBLIQUE, affine_of, enhanced, save, slices
from tests.onnx_graphs import save as save_model
from tests.support import random

# Noise, for holes, islands within them, and pixels that touch at their corners.
LABELS = np.int16(
    np.digitize(scipy.ndimage.uniform_filter(random(23, 19, 5), 2), [-0.3, 0.25, 0.9])
)
LABELS[2:11, 2:11, 0], LABELS[3:10, 3:10, 0], LABELS[5:8, 5:8, 0], LABELS[6, 6, 0] = 1, 0, 1, 2
LABELS[..., 3] = 0
NAMES = {1: "liver", 2: "Milz <groß> & \\ more", 4: "absent"}
SHOWN = {1: "liver", 2: NAMES[2], 3: "label 3", 4: "absent"}


def labelled(scan):
    signature = "(float[1,1,d,h,w] x) => (int32[1,1,d,h,w] y)"
    net = save_model("whole.onnx", signature, "y = Cast<to = 6>(x)")
    return ops.Pipeline.load(net, scale="none", names=NAMES)(scan)


def colours_in_the_nifti(result):
    result.save("labels.nii.gz")
    (extension,) = nibabel.load("labels.nii.gz").header.extensions
    entries = ElementTree.fromstring(extension.content.rstrip(b"\0")).iter("Label")
    return {
        int(x.get("Key")): (
            x.text,
            [round(255 * float(x.get(c))) for c in ("Red", "Green", "Blue")],
        )
        for x in entries
    }


@pytest.fixture(params=["axial", "oblique", "tilted", "enhanced"])
def export(request):
    if request.param == "enhanced":
        return save("scan", [enhanced([3, 0, 4, 1, 2], voxels=LABELS)])
    sheared = np.array([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])
    axes = {"axial": np.eye(3), "oblique": OBLIQUE, "tilted": sheared}[request.param]
    return save("scan", slices(LABELS, axes=axes))


def test_a_seg_is_read_by_highdicom(export):
    (result := labelled(export)).save("a.seg.dcm")
    seg, sources = highdicom.seg.segread("a.seg.dcm"), [*map(pydicom.dcmread, export.iterdir())]
    options = {"combine_segments": True, "assert_missing_frames_are_empty": True}
    for source in sources:
        if "NumberOfFrames" in source:
            frames = seg.get_pixels_by_source_frame(
                source.SOPInstanceUID, [1, 2, 3, 4, 5], **options
            )
        else:
            frames = seg.get_pixels_by_source_instance([source.SOPInstanceUID], **options)[0]
        assert np.array_equal(frames, source.pixel_array)
    to_index = np.linalg.inv(np.diag([-1, -1, 1, 1]) @ result.image.affine)
    for groups, mask in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        place = to_index @ [*groups.PlanePositionSequence[0].ImagePositionPatient, 1]
        assert np.allclose(place[:3], (0, 0, round(place[2])), atol=1e-4)
        label = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert np.array_equal(mask.T, LABELS[..., round(place[2])] == label)
    for label, (name, colour) in colours_in_the_nifti(result).items():
        segment = seg.get_segment_description(label)
        assert segment.segment_label == name.replace("\\", "/")
        assert segment.SegmentAlgorithmType == "AUTOMATIC"
        lab = np.divide(segment.RecommendedDisplayCIELabValue, 65535) * (100, 255, 255) - (
            0,
            128,
            128,
        )
        np.testing.assert_allclose(255 * lab2rgb(lab), colour, atol=1)
    for keyword in "PatientName", "StudyInstanceUID", "FrameOfReferenceUID":
        assert seg.get(keyword) == sources[0].get(keyword)
    assert (seg.PatientName, seg.SeriesInstanceUID != sources[0].SeriesInstanceUID) == (NAME, True)


def test_a_structure_set_is_filled_by_scikit_image(export):
    pickle.loads(pickle.dumps(result := labelled(export))).save("a.rtstruct.dcm")
    data, table = pydicom.dcmread("a.rtstruct.dcm"), colours_in_the_nifti(result)
    sources = {x.SOPInstanceUID: x for x in map(pydicom.dcmread, export.iterdir())}
    to_index, filled = np.linalg.inv(np.diag([-1, -1, 1, 1]) @ result.image.affine), 0 * LABELS
    for region, drawing in zip(data.StructureSetROISequence, data.ROIContourSequence, strict=True):
        name, colour = table[region.ROINumber]
        assert (region.ROIName, drawing.ROIDisplayColor) == (name.replace("\\", "/"), colour)
        assert region.ROIGenerationAlgorithm == "AUTOMATIC"
        for contour in drawing.ContourSequence:
            points = nibabel.affines.apply_affine(
                to_index, np.reshape(contour.ContourData, (-1, 3))
            )
            depth = round(points[0, 2])
            assert np.allclose(points[:, 2], depth, atol=1e-4)
            # Added up, so that polygons which overlap, as a hole and its outline would, show.
            filled[..., depth] += region.ROINumber * grid_points_in_poly(
                LABELS.shape[:2], points[:, :2]
            )
            (reference,) = contour.ContourImageSequence
            pixels = sources[reference.ReferencedSOPInstanceUID].pixel_array
            pixels = pixels[reference.ReferencedFrameNumber - 1] if pixels.ndim == 3 else pixels
            assert np.array_equal(pixels.T, LABELS[..., depth])
    assert np.array_equal(filled, LABELS)


def test_slicers_segmentation_is_read_by_slicerio_and_itk():
    (result := labelled(ops.Image(LABELS, affine_of()))).save("a.seg.nrrd")
    table, segmentation = colours_in_the_nifti(result), slicerio.read_segmentation("a.seg.nrrd")
    assert {label: name for label, (name, _) in table.items()} == SHOWN
    assert np.array_equal(segmentation["voxels"], LABELS)
    np.testing.assert_allclose(np.diag([-1, -1, 1, 1]) @ segmentation["ijkToLPS"], affine_of())
    by_itk = sitk.ReadImage("a.seg.nrrd")
    for index, segment in enumerate(segmentation["segments"]):
        name, colour = table[segment["labelValue"]]
        assert by_itk.GetMetaData(f"Segment{index}_Name") == name
        assert np.rint(np.multiply(255, segment["color"])).tolist() == colour
    assert index == 3


def test_the_preview_has_the_files_colours():
    result = labelled(ops.Image(np.full((4, 4, 4), 300), affine_of()))
    _, colour = colours_in_the_nifti(result)[300]
    np.testing.assert_allclose(result.preview().array[256, 256], np.multiply(colour, 0.45), atol=1)


def test_a_table_of_labels_goes_only_with_its_labels():
    labelled(ops.Image(LABELS, affine_of())).save("first.nii")
    assert len(colours_in_the_nifti(labelled("first.nii"))) == len(SHOWN)
    ops.read_image("first.nii").with_array(LABELS / 2).save("halves.nii")
    assert not nibabel.load("halves.nii").header.extensions


def test_uneven_slices_get_the_labels_at_their_own_places():
    depths = np.cumsum([0, 2, 2, 2, 4, 4, 4])
    voxels = np.broadcast_to(np.int16([1, 1, 2, 3, 1, 2, 3]), (4, 4, 7))
    labelled(folder := save("head", slices(voxels, depths))).save("a.seg.dcm")
    seg = highdicom.seg.segread("a.seg.dcm")
    for source in map(pydicom.dcmread, folder.iterdir()):
        frames = seg.get_pixels_by_source_instance([source.SOPInstanceUID], combine_segments=True)
        assert np.array_equal(frames[0], source.pixel_array)
    groups = seg.PerFrameFunctionalGroupsSequence
    thicknesses = sorted(float(each.PixelMeasuresSequence[0].SliceThickness) for each in groups)
    assert thicknesses == pytest.approx([2, 2, 2, 3, 4, 4, 4])


def test_nothing_found_is_a_file_too():
    result = labelled(save("scan", slices(0 * LABELS)))
    for name in "a.seg.dcm", "a.rtstruct.dcm", "a.seg.nrrd":
        result.save(name)
    assert not highdicom.seg.segread("a.seg.dcm").pixel_array.any()
    assert "ContourSequence" not in pydicom.dcmread("a.rtstruct.dcm").ROIContourSequence[0]
    assert not slicerio.read_segmentation("a.seg.nrrd")["voxels"].any()


@pytest.mark.quick
def test_an_edited_image_can_be_saved_as_labels_but_scores_cannot():
    scan = ops.read_image(save("scan", slices(LABELS)))
    scan.with_array(LABELS == 2).save("mask.seg.dcm")
    assert highdicom.seg.segread("mask.seg.dcm").pixel_array.sum() == np.sum(LABELS == 2)
    for image, name, message in (
        (scan.with_array(LABELS / 2), "a.seg.nrrd", "holds labels, and not scores"),
        (scan.with_array(-LABELS), "a.seg.dcm", "from 0 to 65,535"),
        (ops.Image(LABELS, scan.affine), "a.rtstruct.dcm", "refers to the slices of a DICOM scan"),
    ):
        with pytest.raises(ops.ValidationError, match=message):
            image.save(name)
        assert not Path(name).exists()
