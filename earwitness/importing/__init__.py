"""`earwitness import`: from a third party's detector to a calibrated model folder."""
