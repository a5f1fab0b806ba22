"""akgpy inside other graph compilers, which keep the operators that it lacks."""
