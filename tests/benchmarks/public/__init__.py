"""The field's public benchmarks, stated plainly for `pinn.solve`."""
