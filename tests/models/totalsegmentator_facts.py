"""Reads the tasks and codes of the installed TotalSegmentator, in the form of our tables.

`python -m tests.models.totalsegmentator_facts` writes the tables anew.
"""

import csv
import importlib.metadata
import importlib.resources
import json
from pathlib import Path

from totalsegmentator import map_to_binary, registry
from totalsegmentator.map_tasks_config import DEFAULT_CONFIG, TASK_CONFIGS, TASK_ID_WEIGHTS_CONFIGS

OPS = Path(__file__).parents[2] / "ops"
VERSION = importlib.metadata.version("TotalSegmentator")
CREDIT = {
    "source": f"Taken from TotalSegmentator {VERSION}, by Jakob Wasserthal, and rearranged.",
    "licence": "Apache-2.0. See NOTICE.",
}
# Its own experiments, whose weights were never published.
UNPUBLISHED = "test", "total_highres_test"
PARTS = {
    "total": (map_to_binary.map_taskid_to_partname_ct, map_to_binary.class_map_5_parts),
    "total_v3": (
        map_to_binary.map_taskid_to_partname_ct_v3,
        map_to_binary.class_map_5_parts_total_v3,
    ),
    "total_mr": (map_to_binary.map_taskid_to_partname_mr, map_to_binary.class_map_parts_mr),
    "headneck_muscles": (
        map_to_binary.map_taskid_to_partname_headneck_muscles,
        map_to_binary.class_map_parts_headneck_muscles,
    ),
}
SEQUENCES = {
    "category": "SegmentedPropertyCategoryCodeSequence",
    "type": "SegmentedPropertyTypeCodeSequence",
    "type_modifier": "SegmentedPropertyTypeModifierCodeSequence",
    "region": "AnatomicRegionSequence",
    "region_modifier": "AnatomicRegionModifierSequence",
}


def in_order(names):
    assert [*names] == [*range(1, len(names) + 1)]
    return [*names.values()]


def parts_of(task, datasets):
    """Return each dataset with its number of classes, which follow each other in the task's."""
    classes = in_order(map_to_binary.class_map[task])
    if isinstance(datasets, int):
        return [[datasets, len(classes)]]
    names, maps = PARTS[task]
    own = [in_order(maps[names[dataset]]) for dataset in datasets]
    assert [name for part in own for name in part] == classes
    return [[dataset, len(part)] for dataset, part in zip(datasets, own, strict=True)]


def size_of(task, config):
    spacing = config.get("resample")
    return {
        "parts": parts_of(task, config["task_id"]),
        "trainer": config["trainer"],
        "spacing": [spacing] * 3 if isinstance(spacing, float) else spacing,
    }


def task_of(task):
    config = DEFAULT_CONFIG | TASK_CONFIGS[task]
    assert not any(config[key] for key in ("cascade", "plans", "modality"))
    assert config["commercial"] == registry.requires_license(task)
    sizes = config.get("sub_modes", {"default": config})
    facts = {
        "modality": registry.task_modality(task),
        "needs_licence": config["commercial"],
        "sizes": {name: size_of(task, each) for name, each in sizes.items()},
        "configuration": config["model"],
        "folds": config["folds"],
        "classes": in_order(map_to_binary.class_map[task]),
    }
    optional = {
        "crop": config["crop"],
        "crops_robustly": config["robust_crop"],
        "crop_task": config["crop_model"],
        "crop_margin": config["crop_model"] and max(config["crop_addon"]),
        "within": config["remove_outside"],
        "within_margin": config["remove_outside_dilation"],
    }
    return facts | {name: value for name, value in optional.items() if value}


def tasks():
    own = {task: task_of(task) for task in registry.TASKS if task not in UNPUBLISHED}
    sizes = (size for task in own.values() for size in task["sizes"].values())
    used = sorted({dataset for size in sizes for dataset, _ in size["parts"]})
    weights = TASK_ID_WEIGHTS_CONFIGS
    return CREDIT | {
        "version": VERSION,
        "tasks": own,
        "datasets": {str(n): [weights[n]["foldername"], weights[n].get("version")] for n in used},
        "version_1_classes": in_order(map_to_binary.class_map["total_v1"]),
    }


def codes():
    table = importlib.resources.files("totalsegmentator") / "resources"
    lines = (table / "totalsegmentator_snomed_mapping.csv").read_text("utf-8").splitlines()
    fields = "CodeValue", "CodingSchemeDesignator", "CodeMeaning"
    structures = {
        row["Structure"]: {
            role: [row[f"{sequence}.{field}"].strip() for field in fields]
            for role, sequence in SEQUENCES.items()
            if row[f"{sequence}.CodeValue"]
        }
        for row in csv.DictReader(lines)
    }
    return CREDIT | {"structures": structures}


TABLES = {
    OPS / "totalsegmentator" / "tasks.json": tasks,
    OPS / "files" / "formats" / "dicom" / "codes.json": codes,
}


def as_json(value, levels=2, indent=""):
    """Return JSON with a line for each entry of the first `levels` of dicts."""
    if not (levels and isinstance(value, dict)):
        return json.dumps(value)
    inner = indent + " "
    lines = (f'{inner}"{key}": {as_json(x, levels - 1, inner)}' for key, x in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    for path, table in TABLES.items():
        path.write_text(as_json(table(), 3 if table is tasks else 2) + "\n", "utf-8")
