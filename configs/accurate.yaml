# Spectra-AASIST3 (Apache-2.0, a 1.3 GB download) decides on escalated speech.
# This declaration follows its published interface, and has not been run with its published weights.
# Its slope and bias are not fitted, so the false-alarm budget is unverified for it: see docs/configuration.md.
track:
  suspicion_budget: 0.2
investigate:
  threads: 2
  expert:
    model: lab260/Spectra-AASIST3
    contents: [speech]
    input_samples: 64600
    pre_emphasis: 0.97
    output: logits
    positive: real
