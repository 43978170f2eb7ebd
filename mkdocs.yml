site_name: Agent Eval Lab
site_url: !ENV SITE_URL
docs_dir: site_src
theme: material

plugins:
  - search
  - evallab:
      guide_title: Manual
      # Pages that are not named here follow, in alphabetical order.
      guide_order:
        [quickstart, codex-baseline, starter-suite, tasks, suites, mining, running, harnesses,
         variants, experiments, trust, turns, containers, scale, statistics, failures, reviews,
         second-opinions, reports, gates, site, publishing, import, export, commands, records,
         new-harness, architecture, glossary]
      guide_sections: {adr: Decisions}

validation:
  links:
    anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - footnotes
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
