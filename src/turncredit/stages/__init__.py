"""One plain function for each pipeline stage: artifacts in, artifacts out."""
