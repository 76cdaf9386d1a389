format: jb-book
root: index
parts:
  - caption: The paper
    numbered: 1
    chapters:
      - file: model
      - file: likelihood
      - file: similarity
      - file: reconstruction
      - file: simreg
      - file: ablation
  - caption: The poster
    numbered: 1
    chapters:
      - file: density
      - file: pursuit
      - file: normalised
  - caption: Beyond the sources
    numbered: 1
    chapters:
      - file: anchored
      - file: real-data
      - file: nonlinear
      - file: decisions
  - caption: Manual
    chapters:
      - file: your-data
      - file: your-method
      - file: rerun
      - file: api
      - file: benchmarks
      - file: glossary
      - file: cite
      - file: contributing
