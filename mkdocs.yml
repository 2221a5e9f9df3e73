site_name: installcast
site_description: Daily click and app-install models from an ad network's logs, under Airflow
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built site opens from a disk
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - Home: index.md
  - Start:
      - Install: install.md
      - Tutorial: tutorial.md
      - In a notebook: python.md
  - How to:
      - how-to/connect-your-logs.md
      - how-to/blocked-day.md
      - how-to/backfill.md
      - how-to/roll-back.md
      - how-to/upgrade.md
  - Data:
      - logs.md
      - quality.md
      - revenue.md
      - features.md
  - Models:
      - training.md
      - crosses.md
      - evaluate.md
      - releases.md
      - hourly.md
      - experiments.md
  - Serving:
      - serving.md
      - export.md
  - Running it:
      - airflow.md
      - reports.md
      - workspace.md
      - cluster.md
      - sizing.md
      - upgrading.md
  - Reference:
      - settings.md
      - glossary.md
      - interface.md
      - benchmarks.md
      - simulator.md
      - architecture.md
