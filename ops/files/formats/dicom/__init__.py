"""Reads DICOM exports as volumes, and writes labels as DICOM SEG and RTSTRUCT.

pydicom parses and decodes. The geometry is worked out here, from each frame's own position.
"""
