"""From the programs of threads to TIR, and through TVM to CUDA."""
