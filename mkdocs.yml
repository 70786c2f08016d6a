site_name: mnarformula
site_description: Bayesian selection models and sensitivity analysis for data missing not at random
strict: true
use_directory_urls: false # so that site/index.html also works without a server
exclude_docs: "*.py*"
hooks: [docs/hooks.py]

theme:
  name: material
  font: false # loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Start here: index.md
  - Coming from BUGS or R: coming-from.md
  - Building a model:
      - Data: data.md
      - Formulas: formulas.md
      - Missingness: missingness.md
      - Incomplete covariates: covariates.md
      - Priors and labels: priors.md
      - Surveys: surveys.md
      - Trials with drop-out: trials.md
      - Extending: extending.md
  - Using a fit:
      - Reading a fit: results.md
      - Diagnostics: diagnostics.md
      - Sensitivity analysis: sensitivity.md
      - Comparing fits: comparison.md
      - Plots and the report: plots.md
      - Saving and loading: saving.md
      - PyMC and Bambi: pymc.md
  - Reference:
      - API: api.md
      - Statistical specification: specification.md
      - Validation: validation.md
      - Speed: speed.md
      - Limits: limits.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
