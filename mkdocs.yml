# Read by Zensical: `zensical serve`, or `zensical build --strict`.
site_name: acr-optax
theme:
  font: false
nav:
  - index.md
  - natural-soap.md
  - optimizers.md
  - own-loop.md
  - PINNs:
      - solve.md
      - fitting.md
      - pinn.md
      - domains.md
      - parts.md
      - data.md
      - using-results.md
      - precision.md
      - bad-data.md
      - runs.md
      - config.md
      - accelerators.md
  - Gallery:
      - gallery/composite-wall.md
      - gallery/inclusion.md
      - gallery/fin.md
      - gallery/membrane.md
      - gallery/creep.md
      - gallery/table.md
      - gallery/family.md
  - magni.md
  - Evidence:
      - benchmarks.md
      - speed.md
      - results.md
      - studies.md
  - architecture.md
  - api.md
markdown_extensions:
  - pymdownx.superfences
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
