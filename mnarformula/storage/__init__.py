"""Results as one netCDF file that holds no code. `mnarformula.loading` rebuilds them."""
