"""What follows from given draws of the parameters: unknowns, likelihoods and gradients."""
