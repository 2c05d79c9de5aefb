site_name: lbptorch
theme: readthedocs
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
nav:
  - Start:
      - index.md
      - primer.md
      - choosing.md
  - Jobs:
      - classify.md
      - search.md
      - defects.md
      - maps.md
      - sklearn.md
  - Your data:
      - datasets.md
      - images.md
      - large-datasets.md
  - In PyTorch:
      - layers.md
      - lightning.md
      - deployment.md
      - extending.md
  - Reference:
      - commands.md
      - conventions.md
      - switching.md
      - papers.md
      - devices.md
      - performance.md
      - benchmarks.md
      - architecture.md
      - api.md
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, merge_init_into_class: true, docstring_options: {warnings: false}}
