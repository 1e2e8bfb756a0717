site_name: jax_sla
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network; Pygments colours the code instead
extra_css: [site/style.css]
hooks: [docs/site/root_pages.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # read the source, and import nothing
            extensions: [docs/site/public_signatures.py]
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_", "!^tree_", "^__(add|matmul)__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - examples.md
  - Sparse systems:
      - solving.md
      - building.md
      - finite-elements.md
      - least-squares.md
      - factors.md
      - nonlinear.md
      - eigenvalues.md
      - krylov.md
      - large.md
      - sparse-gpu.md
      - porting.md
  - Dense matrices:
      - dense.md
      - lapack.md
  - Sequences:
      - attention.md
      - copies.md
  - In a program:
      - ecosystem.md
      - failures.md
      - scaling-out.md
  - Reference:
      - api.md
      - performance.md
      - platforms.md
      - glossary.md
      - CHANGELOG.md
  - Development:
      - architecture.md
      - CONTRIBUTING.md
