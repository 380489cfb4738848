# `make docs` builds the manual. scripts/manual.py adds the parts that are generated.
site_name: wgpu-ops
site_dir: out/docs
use_directory_urls: false  # so that the pages open from the disk, without a server
hooks: [scripts/manual.py]

strict: true  # Every warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - If you have a scan:
      - totalsegmentator.md
      - nnunet.md
      - command.md
      - microscopy.md
      - dicom.md
      - folders.md
      - files.md
      - matrix-units.md
      - browser.md
      - troubleshooting.md
  - If you write Python:
      - pipeline.md
      - pytorch.md
      - progress.md
      - cluster.md
      - models.md
      - scans.md
      - interface.md
      - convolution.md
      - large-arrays.md
      - acl.md
      - profiling.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/onnx.md
      - limits.md
      - performance.md
      - CHANGELOG.md
  - Internals:
      - architecture.md
      - kernels.md
      - testing.md

theme:
  name: material
  font: false  # The default fonts come from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["scripts/manual.py:Examples"]
            preload_modules: [wgpu_backend]
            docstring_section_style: list
            docstring_options:
              # Returns: is one piece of prose, without a name.
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # One entry may describe several parameters.
            filters: ["!^_", "^__(call|getitem)__$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
