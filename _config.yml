title: Learning the hidden dynamics of a POMDP
author: The lgpomdp contributors
copyright: ""
only_build_toc_files: true
bibtex_bibfiles: [book/references.bib]

execute:
  execute_notebooks: cache
  stderr_output: error
  timeout: 3600

parse:
  myst_enable_extensions: [amsmath, attrs_inline, colon_fence, deflist, dollarmath]

sphinx:
  recursive_update: true
  config:
    # Replaces Jupyter Book's default list, whose Thebe script fails and needs a network.
    extensions:
      - myst_nb
      - jupyter_book
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_proof
      - sphinx-mathjax-offline
      - sphinxcontrib.bibtex
      - sphinx.ext.autodoc
      - lgpomdp.publish.sphinx.extension
    autodoc_member_order: bysource
    autodoc_typehints: description
    autodoc_typehints_description_target: documented
    bibtex_default_style: plain
    bibtex_reference_style: author_year
    default_role: py:obj
    html_context: {default_mode: auto}
    html_css_files: [book.css]
    html_js_files: [[book.js, {defer: defer}]]
    html_show_copyright: false
    html_static_path: [book/_static]
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []  # otherwise there are two search boxes and the mobile menu fails
      use_fullscreen_button: false
    myst_heading_anchors: 2
    nb_code_prompt_hide: Hide the code
    nb_code_prompt_show: Show the code
    nb_execution_raise_on_error: true
    nb_merge_streams: true
    math_numfig: true
