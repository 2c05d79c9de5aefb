site_name: lbptorch
theme: readthedocs
nav:
  - index.md
  - classify.md
  - maps.md
  - defects.md
  - search.md
  - datasets.md
  - images.md
  - layers.md
  - large-datasets.md
  - lightning.md
  - sklearn.md
  - deployment.md
  - extending.md
  - devices.md
  - conventions.md
  - switching.md
  - papers.md
  - performance.md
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
