# Build with `mkdocs build -f .mkdocs.yml`, or read at http://127.0.0.1:8000 with `mkdocs serve`.
site_name: sansio
site_description: Streaming protocols as pure state machines, under asyncio, trio or threads
site_dir: build/site
use_directory_urls: false # So that the built pages can be opened as files.
strict: true
validation:
  links: { anchors: warn, unrecognized_links: warn }

# This adds the navigation, the reference and a page for each example.
hooks: [docs/_site.py]
exclude_docs: |
  /_*.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another site.
  navigation_depth: 2

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/source]
          options:
            extensions: [docs/_faces.py]
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_"]
            inherited_members: true
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
            show_root_toc_entry: false
            line_length: 88
