site_name: jax_ascend
strict: true
# Links name files, so the built pages also open without a server.
use_directory_urls: false
hooks:
  - validation/docs/site_pages.py
  - validation/docs/site_reference.py
watch: [README.md, CHANGELOG.md, jax_ascend, notebooks]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Paths start at the repository's root, which the site mirrors.
nav:
  - Start: README.md
  - Use it from JAX:
      - docs/operators.md
      - docs/layers.md
      - docs/matmuls.md
      - docs/grouped.md
      - docs/moe.md
      - docs/caches.md
      - docs/attention.md
      - docs/chips-and-formats.md
  - Port a model:
      - docs/checkpoints.md
      - docs/models.md
      - docs/quantising.md
      - docs/torch_npu.md
      - docs/vllm.md
      - docs/porting.md
  - Test a kernel:
      - docs/cli.md
      - docs/compare.md
      - docs/probe.md
      - docs/files.md
      - docs/plots.md
  - Learn by example:
      - notebooks/README.md
      - notebooks/1_tour.ipynb
      - notebooks/2_number_formats.ipynb
      - notebooks/3_tiling_and_layouts.ipynb
      - notebooks/4_real_model.ipynb
      - notebooks/5_finding_a_fault.ipynb
      - notebooks/6_quantised_flax.ipynb
      - notebooks/7_mixture_of_experts.ipynb
      - notebooks/8_quantising_a_model.ipynb
  - Look something up:
      - docs/api.md
      - docs/glossary.md
  - Know the project:
      - docs/evidence.md
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md

theme:
  name: material
  # The theme's own fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that git hosts make, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # In this order: the first makes constructors from the fields that the second drops.
            extensions: [dataclasses, validation/docs/site_reference.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_", "!^tree_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
