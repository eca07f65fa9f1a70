# Read by Zensical: `zensical serve`, or `zensical build --strict`.
site_name: acr-optax
theme:
  font: false
nav:
  - index.md
  - For Optax users:
      - optimizers.md
      - natural-soap.md
      - magni.md
  - For PINN researchers:
      - pinn.md
      - jaxpi.md
      - precision.md
      - studies.md
      - accelerators.md
  - For engineers:
      - solve.md
      - fitting.md
      - bad-data.md
      - parts.md
      - using-results.md
      - Gallery:
          - gallery/inclusion.md
          - gallery/fin.md
          - gallery/membrane.md
          - gallery/scattering.md
          - gallery/front.md
          - gallery/creep.md
          - gallery/family.md
          - gallery/law.md
          - gallery/control.md
  - Reference:
      - domains.md
      - data.md
      - runs.md
      - config.md
      - api.md
      - architecture.md
  - Benchmarks:
      - benchmarks.md
      - speed.md
      - results.md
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
