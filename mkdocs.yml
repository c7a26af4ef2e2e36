# `tox -e docs` builds this. Neither building nor viewing makes a network request: a `repo_url` would.
site_name: Tensorproof
use_directory_urls: false  # So that the pages also open straight from the disk.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [conformance, fixtures, fs, reference_runtime]
          options:
            docstring_style: null
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Test a filesystem:
      - filesystem-authors/guide.md
      - filesystem-authors/subjects.md
      - filesystem-authors/coverage.md
      - filesystem-authors/search.md
      - filesystem-authors/proxy.md
      - filesystem-authors/caches.md
      - filesystem-authors/gcs-server.md
      - filesystem-authors/gcs-behaviour.md
  - Test a runtime:
      - runtime-authors/guide.md
      - runtime-authors/plugins.md
      - runtime-authors/array-api.md
      - runtime-authors/devices.md
      - runtime-authors/adapter.md
      - runtime-authors/optional-protocols.md
      - runtime-authors/coverage.md
      - runtime-authors/differential.md
  - The suite:
      - suite/running.md
      - suite/known-failures.md
      - suite/ci.md
      - suite/pytest.md
      - suite/reports.md
      - suite/scripts.md
      - suite/selfcheck.md
      - suite/filesystem-results.md
      - suite/runtime-results.md
      - clauses.md
  - Use blockfs:
      - blockfs/guide.md
      - blockfs/options.md
      - blockfs/reading.md
      - blockfs/writing.md
      - blockfs/disk.md
      - blockfs/asyncio.md
      - blockfs/threads.md
      - blockfs/cache.md
      - blockfs/limits.md
      - blockfs/testing.md
  - Use the runtime:
      - runtime/guide.md
      - runtime/contexts.md
      - runtime/tensors.md
      - runtime/ops.md
      - runtime/functions.md
      - runtime/executors.md
      - runtime/devices.md
      - runtime/clusters.md
      - runtime/hosts.md
      - runtime/worker-failures.md
      - runtime/checkpoints.md
      - runtime/saving.md
      - runtime/extending.md
      - runtime/tensorflow.md
  - API:
      - api/blockfs.md
      - api/runtime.md
      - api/checkpoint.md
      - api/tensorproof.md
      - api/optional.md
      - api/gcs.md
      - api/mutants.md
      - api/tools.md
  - Project:
      - performance.md
      - architecture.md
      - contributing.md
