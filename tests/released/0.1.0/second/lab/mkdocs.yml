site_name: Agent evidence
# The Pages workflow sets SITE_URL. Write the address here if you publish some other way.
site_url: !ENV SITE_URL
docs_dir: site_src
theme: material

plugins:
  - search
  - evallab: {guide_title: Handbook, guide_order: [b, a], guide_sections: {why: Reasons}}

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
